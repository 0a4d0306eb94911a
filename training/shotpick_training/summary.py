"""What a training run did, as kept in the bundle's manifest."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from shotpick.bundle import Manifest
from shotpick_training.scoring.paired import PairedTest
from shotpick_training.scoring.validation import CandidateScore


@dataclass(frozen=True)
class MethodSummary:
    """The part of a summary that the training method knows."""

    winner: str
    """What was exported: `feedback`, `warm start`, `start` or `knn`.

    With `--recipe paper` it is the method's name, since nothing was compared.
    """
    validation_rows: int = 0
    validation: dict[str, CandidateScore] = field(default_factory=dict)
    feedback: str | None = None
    """Which form of feedback learning gave that candidate."""
    reward_model_correlation: float | None = None
    episodes: int | None = None
    against_knn: PairedTest | None = None
    loss: list[float] | None = None
    """The ViT's with `--recipe paper`, on fresh trajectories: the mean of each quarter."""


@dataclass(frozen=True)
class Summary:
    """A run's `MethodSummary`, with what it learned from and what it spent."""

    winner: str
    llm: str
    llm_format: str
    task: str
    metric: str
    seed: int
    llm_calls: int = 0
    llm_tokens: int = 0
    validation_rows: int = 0
    validation: dict[str, CandidateScore] = field(default_factory=dict)
    feedback: str | None = None
    reward_model_correlation: float | None = None
    episodes: int | None = None
    export_agreement: float | None = None
    against_knn: PairedTest | None = None
    token_cost: float | None = None
    loss: list[float] | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """What `retrain` repeats."""
    continues: str | None = None
    """The version whose taught policy it went on from."""

    @classmethod
    def of(cls, manifest: Manifest) -> "Summary | None":
        """Read a manifest's summary. Return None for a bundle that `shotpick index` built."""
        return _READER.validate_python(manifest.training) if manifest.training else None


_READER = TypeAdapter(Summary)
