"""Training a selector from an LLM's feedback. The only package that imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shotpick_training.errors import BudgetError, LLMError, TrainingError
from shotpick_training.settings import EvalSettings, TrainSettings

if TYPE_CHECKING:
    from shotpick_training.evaluation import Report, evaluate
    from shotpick_training.llm import LLM, Call, Connection, Price, Reply, open_llm
    from shotpick_training.production.retrainer import Retrained, retrain
    from shotpick_training.trainer import Trained, train

__all__ = [
    "LLM",
    "BudgetError",
    "Call",
    "Connection",
    "EvalSettings",
    "LLMError",
    "Price",
    "Reply",
    "Report",
    "Retrained",
    "TrainSettings",
    "Trained",
    "TrainingError",
    "evaluate",
    "open_llm",
    "retrain",
    "train",
]

_HOMES = {
    "evaluation": ("Report", "evaluate"),
    "llm": ("LLM", "Call", "Connection", "Price", "Reply", "open_llm"),
    "production.retrainer": ("Retrained", "retrain"),
    "trainer": ("Trained", "train"),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line can read the settings without torch."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
