"""Masks a log's examples as they are read, for bundles of format 3 and lower."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, overload

from shotpick.privacy.examples import masked_example
from shotpick.privacy.harmless import Harmless
from shotpick.privacy.masking import said_by
from shotpick.schema.examples import Example, conversation_of
from shotpick.values import fingerprint

_COUNTED_ROWS, _REMEMBERED = 10_000, 1024


def harmless_in(rows: Iterable[Mapping[str, Any]], tools: Any) -> Harmless:
    """Count the words of a stored log's answers. Each conversation stands for one person."""
    harmless = Harmless().declare_schema(tools)
    for row in islice(rows, _COUNTED_ROWS):
        harmless.count(fingerprint(conversation_of(str(row.get("id")))), said_by(row.get("output")))
    return harmless


class MaskedExamples(Sequence[Example]):
    """A bundle's examples, each masked when it is first asked for. The files stay as they are."""

    def __init__(self, stored: Sequence[Example], tools: Any) -> None:
        self.stored, harmless = stored, harmless_in(map(vars, stored), tools)
        self._masked = lru_cache(_REMEMBERED)(lambda row: masked_example(stored[row], harmless))

    def __len__(self) -> int:
        return len(self.stored)

    @overload
    def __getitem__(self, row: int) -> Example: ...
    @overload
    def __getitem__(self, row: slice) -> list[Example]: ...
    def __getitem__(self, row: int | slice) -> Example | list[Example]:
        rows = range(len(self))[row]
        return [*map(self._masked, rows)] if isinstance(rows, range) else self._masked(rows)


def as_stored(examples: Sequence[Example]) -> Sequence[Example]:
    """Return a bundle's examples as its file has them. They must not be shown."""
    return examples.stored if isinstance(examples, MaskedExamples) else examples
