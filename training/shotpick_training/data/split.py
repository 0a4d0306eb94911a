"""Dividing rows between the pool, practice queries and validation."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shotpick import Example
from shotpick.progress import Progress
from shotpick.schema.examples import distinct
from shotpick_training.errors import TrainingError
from shotpick_training.settings import TrainSettings

_MIN_ROWS = 10
_MAX_HELD_BACK = 400
_MAX_PRACTICE = 1000


@dataclass(frozen=True)
class Split:
    """The rows of a training run, divided by their use."""

    pool: list[Example]
    practice: list[Example]
    """Unseen queries for early stopping and for LLM feedback."""
    validation: list[Example]
    """Queries that nothing is fitted on; they only choose among finished candidates."""


def sample_rows(
    examples: Iterable[Example], settings: TrainSettings, progress: Progress
) -> tuple[list[Example], int]:
    """Draw as many rows as training uses, in one pass, and count them all."""
    rng, room, count = random.Random(settings.seed), settings.training_rows + _MAX_HELD_BACK, 0
    kept: list[Example] = []
    with progress.stage("Reading examples", None) as advance:
        for count, example in enumerate(distinct(examples), 1):
            if count <= room:
                kept.append(example)
            elif (place := rng.randrange(count)) < room:
                kept[place] = example
            advance(1)
    return kept, count


def split_rows(
    examples: Sequence[Example], validation: Sequence[Example] | None, settings: TrainSettings
) -> Split:
    """Split the rows into the pool, practice rows and validation rows.

    Without `validation`, a fifth of the rows is held back. The bundle still gets them all.
    """
    rng = random.Random(settings.seed)
    pool = rng.sample(examples, len(examples))
    asked = list(dict.fromkeys(e.question_hash for e in pool))
    if len(asked) < _MIN_ROWS:
        raise TrainingError(
            f"training needs at least {_MIN_ROWS} examples with different inputs, and there are "
            f"{len(asked)}; add more, or use `shotpick index`"
        )
    if validation is None:
        held = set(asked[: min(_MAX_HELD_BACK, len(asked) // 5)])
        rows = {e.question_hash: e for e in pool}
        validation = [example for mark, example in rows.items() if mark in held]
        pool = [e for e in pool if e.question_hash not in held]
    elif len(validation) < 2:
        raise TrainingError("--validation needs at least 2 rows; leave it out to hold rows back")
    unseen = rng.sample(validation, len(validation))
    half = len(unseen) // 2
    return Split(pool, unseen[half:][:_MAX_PRACTICE], unseen[:half])
