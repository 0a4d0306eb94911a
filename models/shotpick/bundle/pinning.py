"""Choosing the examples that open every prompt."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, islice, zip_longest

from shotpick.errors import DataError
from shotpick.limits import MAX_SHOTS
from shotpick.prompts.template import Template
from shotpick.schema.examples import Example
from shotpick.values import fingerprint

_ROWS = 20_000


def choose_pinned(examples: Iterable[Example], template: Template, count: int) -> list[Example]:
    """Choose one example of usual length for each of the commonest outputs or tools, in rounds."""
    if not 0 <= count <= MAX_SHOTS:
        raise DataError(f"--pinned is {count}; use 0 to {MAX_SHOTS}")
    groups: dict[int, dict[int, Example]] = defaultdict(dict)
    for example in islice(examples, _ROWS if count else 0):
        groups[fingerprint(template.output_group(example.output))][example.content_hash] = example

    def usual_first(group: dict[int, Example]) -> list[Example]:
        ranked = sorted(group.values(), key=lambda e: (len(template.demonstration(e)), e.id))
        return [
            ranked[i] for i in sorted(range(len(ranked)), key=lambda i: abs(i - len(ranked) // 2))
        ]

    rounds = zip_longest(*map(usual_first, sorted(groups.values(), key=len, reverse=True)))
    chosen = list(islice(filter(None, chain.from_iterable(rounds)), count))
    if len(chosen) < count:
        raise DataError(f"--pinned is {count}, but there are only {len(chosen)} different examples")
    return chosen
