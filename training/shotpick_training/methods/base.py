"""What a training method is given, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shotpick import Example
from shotpick.encoders import EncoderFiles
from shotpick.progress import Progress
from shotpick.runtime.device import Device
from shotpick_training.data.rows import Rows
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.errors import TrainingError
from shotpick_training.methods.module import PolicyModule
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.settings import TrainSettings
from shotpick_training.summary import Findings


class Logged(NamedTuple):
    """A served selection whose query's right answer is known, and how the LLM then scored."""

    query: Example
    shown: Sequence[Example]
    score: float


@dataclass(frozen=True)
class Run:
    rows: Rows
    pool_size: int
    """Of the bundle. `rows` may be a sample of it."""
    kind: str
    """Of the task."""
    scorer: Scorer | None
    """None with `--llm none`."""
    settings: TrainSettings
    device: Device
    """For ONNX graphs. Torch's is `rows.device`."""
    progress: Progress
    logged: Sequence[Logged] = ()
    """Rewards from production, to learn from where there is no scorer."""

    def required_scorer(self) -> Scorer:
        if self.scorer is None:
            raise TrainingError(
                f"--method {self.settings.method} learns only from an LLM; give --llm"
            )
        return self.scorer


@dataclass(frozen=True)
class Fitted:
    encoder: EncoderFiles
    training_pool: TrainingPool
    """The rows as that encoder sees them."""
    policy: PolicyModule | None
    """None for nearest neighbours."""
    findings: Findings


@dataclass(frozen=True)
class TrainingMethod:
    train: Callable[[Run], Fitted]
    options: frozenset[str]
    """The options of `shotpick train` that it takes, of those that not every method does."""
    check: Callable[[TrainSettings], None] = lambda settings: None
    """Raises `TrainingError` for other settings that it cannot use."""
