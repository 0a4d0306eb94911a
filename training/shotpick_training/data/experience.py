"""What production has shown, as training takes it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shotpick import Example
from shotpick.bundle import Model
from shotpick_training.data.split import Split, split_rows
from shotpick_training.settings import TrainSettings

_PRACTICE_SHARE, _FEWEST_PRACTICE, _MOST_PRACTICE = 0.15, 10, 400


class Logged(NamedTuple):
    """A served selection whose query's right answer is known, and how the LLM then scored."""

    query: Example
    shown: Sequence[Example]
    score: float


@dataclass(frozen=True)
class Experience:
    """What a server has recorded, and the model that it serves."""

    answered: Sequence[Example] = ()
    """Queries with their right answers, which the pool lacks. They teach, and are not served."""
    logged: Sequence[Logged] = ()
    held_back: set[int] = field(default_factory=set)
    """The hashes of questions that nothing may be fitted to."""
    tokenizer: bytes | None = None
    version: str | None = None
    taught: Model | None = None
    """The serving model, if feedback has taught it. Training then goes on from it."""

    def split(
        self, pool: Sequence[Example], validation: Sequence[Example] | None, settings: TrainSettings
    ) -> Split:
        """Split the rows for training.

        Real queries become the practice rows, if there are enough.
        """
        rows = [e for e in [*pool, *self.answered] if e.question_hash not in self.held_back]
        count = min(_MOST_PRACTICE, int(_PRACTICE_SHARE * len(self.answered)))
        if count < _FEWEST_PRACTICE:
            return split_rows(rows, validation, settings)
        practice = random.Random(settings.seed).sample(self.answered, count)
        asked = {example.question_hash for example in practice}
        return Split([e for e in rows if e.question_hash not in asked], practice, [])

    def own(self, rows: Sequence[Example]) -> list[Example]:
        """Return those of `rows` that the bundle will hold."""
        extra = {example.question_hash for example in self.answered}
        return [row for row in rows if row.question_hash not in extra]
