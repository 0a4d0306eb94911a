"""What a training method is given, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass

from shotpick.progress import Progress
from shotpick.runtime.device import Device
from shotpick_training.data.experience import Experience
from shotpick_training.data.rows import TrainingRows
from shotpick_training.errors import TrainingError
from shotpick_training.feedback.validated import Fitted
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.settings import TrainSettings


@dataclass(frozen=True)
class Run:
    """All that a method trains with."""

    rows: TrainingRows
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
    experience: Experience
    """From production, to learn from where there is no scorer."""

    def required_scorer(self) -> Scorer:
        if self.scorer is None:
            raise TrainingError(
                f"--method {self.settings.method} learns only from an LLM; give --llm"
            )
        return self.scorer


@dataclass(frozen=True)
class TrainingMethod:
    """A way to train that `--method` can name, with the options that it takes."""

    train: Callable[[Run], Fitted]
    options: frozenset[str]
    """The options of `shotpick train` that it takes, of those that not every method does."""
    check: Callable[[TrainSettings], None] = lambda settings: None
    """Raises `TrainingError` for other settings that it cannot use."""
