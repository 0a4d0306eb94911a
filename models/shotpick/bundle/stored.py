"""A bundle's examples, parsed only when one is asked for."""

import json
import mmap
from collections.abc import Sequence
from typing import overload

import numpy as np

from shotpick.examples import Example

_BLOCK = 1 << 24


class StoredExamples(Sequence[Example]):
    """The lines of `examples.jsonl`, which were validated when the bundle was written."""

    def __init__(self, content: bytes | mmap.mmap) -> None:
        self._content = content
        ends = [
            np.flatnonzero(np.frombuffer(content[start : start + _BLOCK], np.uint8) == 10) + start
            for start in range(0, len(content), _BLOCK)
        ]
        self._ends = np.concatenate([[-1], *ends])

    def __len__(self) -> int:
        return len(self._ends) - 1

    @overload
    def __getitem__(self, row: int) -> Example: ...
    @overload
    def __getitem__(self, row: slice) -> list[Example]: ...
    def __getitem__(self, row: int | slice) -> Example | list[Example]:
        rows = range(len(self))[row]
        if isinstance(rows, range):
            return [self[one] for one in rows]
        line = self._content[self._ends[rows] + 1 : self._ends[rows + 1]]
        return Example.model_construct(**json.loads(line))
