"""What a training run did, as kept in the bundle's manifest."""

from dataclasses import dataclass, field

from shotpick_training.gate import Standing


@dataclass(frozen=True)
class Summary:
    winner: str
    """`feedback`, `warm start` or `knn`; or one of the papers' methods, which have no gate."""
    llm: str
    llm_format: str
    task: str
    metric: str
    seed: int
    llm_calls: int = 0
    llm_tokens: int = 0
    validation_rows: int = 0
    validation: dict[str, Standing] = field(default_factory=dict)
    feedback: str | None = None
    """Which form of feedback learning gave that candidate."""
    reward_model_correlation: float | None = None
    episodes: int | None = None
    export_agreement: float | None = None
