"""Works out which examples an edit in Python adds to a pool, and which it removes."""

import logging
from collections.abc import Iterable

from shotpick.errors import expect
from shotpick.pool.pool import Pool
from shotpick.pool.replacing import describe_other_answers, other_answers, rivals_of, with_free_id
from shotpick.schema.examples import Example

logger = logging.getLogger("shotpick")


def planned_edit(
    pool: Pool, add: Iterable[Example], remove: str | Iterable[str], *, replace_answers: bool
) -> tuple[list[Example], list[str]]:
    """Return the examples to add and the ids to remove. Warn of other answers that stay."""
    added = (with_free_id(pool, example) for example in add)
    examples, removed = list({example.id: example for example in added}.values()), _ids(remove)
    if replace_answers:
        rivals = rivals_of(pool, examples, removed)
        if rivals.kept:
            logger.warning("%s, whose metadata differs", describe_other_answers(rivals.kept))
        return [*rivals.narrowed, *examples], [*removed, *rivals.ids]
    if others := other_answers(pool, examples, removed):
        logger.warning("%s; pass replace_answers=True to replace", describe_other_answers(others))
    return examples, removed


def _ids(given: str | Iterable[str]) -> list[str]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    ids = list(given) if several else [given]
    for one in ids:
        expect("an id to remove", one, str | int)
    return [str(one) for one in ids]
