"""Training a selector from an LLM's feedback. The only package that imports torch."""

from shotpick_training.errors import BudgetError, LLMError, TrainingError
from shotpick_training.evaluation import EvalSettings, Report, evaluate
from shotpick_training.llm import LLM, Call, Connection, Price, Reply, open_llm
from shotpick_training.moved import OLD_PATHS
from shotpick_training.production.retrainer import Retrained, retrain
from shotpick_training.settings import Settings, TrainSettings
from shotpick_training.trainer import Trained, train

__getattr__ = OLD_PATHS.install()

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
    "Settings",
    "TrainSettings",
    "Trained",
    "TrainingError",
    "evaluate",
    "open_llm",
    "retrain",
    "train",
]
