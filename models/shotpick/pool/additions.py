"""The rows that edits have added to a pool, kept so that one more costs the same however many."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shotpick.pool.segment import Segment
from shotpick.runtime.arrays import Ints
from shotpick.schema.examples import Example

_GROWTH = 1.5


class _Growing:
    """An array that grows along one axis. Its filled part never changes, so views stay valid."""

    def __init__(self, start: NDArray[Any], axis: int = 0) -> None:
        self._array, self._axis, self._size = start, axis, start.shape[axis]

    def extended(self, more: NDArray[Any]) -> NDArray[Any]:
        axis, end = self._axis, self._size + more.shape[self._axis]
        if end > self._array.shape[axis]:
            shape = list(more.shape)
            shape[axis] = max(end, int(_GROWTH * self._size))
            filled, self._array = self._part(0, self._size), np.empty(shape, more.dtype)
            if self._size:
                self._part(0, self._size)[...] = filled
        self._part(self._size, end)[...] = more
        self._size = end
        return self._part(0, end)

    def _part(self, start: int, end: int) -> NDArray[Any]:
        return self._array[:, start:end] if self._axis else self._array[start:end]


class AddedRows:
    """An append-only buffer of added rows. Each version of the pool reads its own prefix."""

    def __init__(self, added: Segment, facts: Ints) -> None:
        """Start a buffer. `facts` are those of the whole pool, its base included."""
        self._examples: list[Example] = list(added.examples[: len(added.keys)])
        self._rows = [_Growing(part) for part in (added.keys, added.vectors, added.features)]
        self._facts, self._tags = _Growing(facts, 1), _Growing(added.tags, 1)
        self._lock = threading.Lock()

    def extended(self, seen: int, more: Segment) -> tuple[Segment, Ints] | None:
        """Append rows to the shared buffer. Return None if another pool has appended since.

        The segment's `examples` may be longer than its keys, and its tags are not sorted.
        """
        with self._lock:
            if seen != len(self._examples):
                return None
            self._examples += more.examples
            keys = self._rows[0].extended(more.keys)
            vectors = keys if more.vectors is more.keys else self._rows[1].extended(more.vectors)
            sparse = self._rows[2].extended(more.features)
            tags = self._tags.extended(more.tags + np.array([[0], [seen]]))
            facts = self._facts.extended(more.facts)
            return Segment(
                self._examples, keys, facts[:, -len(keys) :], tags, vectors, sparse
            ), facts
