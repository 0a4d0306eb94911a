"""A bundle's examples, parsed only when one is asked for."""

import mmap
from collections.abc import Sequence
from typing import overload

import numpy as np
from pydantic_core import from_json

from shotpick.schema.examples import Example, trusted_example

_BLOCK = 1 << 24
_READS_BETWEEN_RELEASES = 256


class StoredExamples(Sequence[Example]):
    """The lines of `examples.jsonl`, which were validated when the bundle was written."""

    def __init__(self, content: bytes | mmap.mmap) -> None:
        self._content = content
        ends = [
            np.flatnonzero(np.frombuffer(content[start : start + _BLOCK], np.uint8) == 10) + start
            for start in range(0, len(content), _BLOCK)
        ]
        self._ends = np.concatenate([[-1], *ends])
        self._rows = range(len(self._ends) - 1)
        self._reads = 0
        self._release()

    def _release(self) -> None:
        """Let go of the pages of a mapped file, since each read maps far more than its line."""
        if isinstance(self._content, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self._content.madvise(mmap.MADV_DONTNEED)

    def __len__(self) -> int:
        return len(self._rows)

    def size_of(self, row: int) -> int:
        """Return the length of a row's line, without parsing it."""
        return self._ends.item(row + 1) - self._ends.item(row)  # type: ignore[no-any-return]

    @overload
    def __getitem__(self, row: int) -> Example: ...
    @overload
    def __getitem__(self, row: slice) -> list[Example]: ...
    def __getitem__(self, row: int | slice) -> Example | list[Example]:
        rows = self._rows[row]
        if isinstance(rows, range):
            return [self[one] for one in rows]
        line = self._content[self._ends.item(rows) + 1 : self._ends.item(rows + 1)]
        self._reads += 1
        if self._reads % _READS_BETWEEN_RELEASES == 0:
            self._release()
        return trusted_example(from_json(line))
