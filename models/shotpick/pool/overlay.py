"""A shared pool with a smaller one laid over it, as one namespace sees them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shotpick.pool.pool import Pool, merged_values
from shotpick.pool.segment import ID
from shotpick.runtime.arrays import Floats, Ints, Mask
from shotpick.schema.examples import Example


class Overlay(Pool):
    """A namespace's view of the pool: the shared examples, and its own.

    For selecting only. It copies no keys, and an own example hides a shared one with its id.
    """

    def __init__(self, shared: Pool, own: Pool) -> None:
        self._shared, self._own, self._start = shared, own, len(shared.alive)
        self.metric, self.index, self.base = shared.metric, shared.index, shared.base
        self.facts = np.concatenate([shared.facts, own.facts], axis=1)
        self.alive = np.concatenate([shared.alive, own.alive])
        self.alive[shared.rows_with(own.facts[ID, own.alive])] = False

    def by_input(self) -> Pool:
        return Overlay(self._shared.by_input(), self._own.by_input())

    def example(self, row: int) -> Example:
        return (
            self._shared.example(row) if row < self._start else self._own.example(row - self._start)
        )

    def rows_with(self, wanted: Ints) -> Ints:
        rows: Ints = np.concatenate(
            [self._shared.rows_with(wanted), self._own.rows_with(wanted) + self._start]
        )
        return rows[self.alive[rows]]

    def matching(self, wanted: Mapping[str, Any]) -> Mask:
        return (
            np.concatenate([self._shared.matching(wanted), self._own.matching(wanted)]) & self.alive
        )

    def metadata_values(self, alive: Mask | None = None) -> dict[str, list[Any]]:
        shown = self._shared.metadata_values(self.alive[: self._start])
        return merged_values(shown, self._own.metadata_values())

    def keys(self, rows: Ints) -> Floats:
        return self._from_both(Pool.keys, rows)

    def vectors(self, rows: Ints) -> Floats:
        return self._from_both(Pool.vectors, rows)

    def described(self, rows: Ints) -> Floats:
        return self._from_both(Pool.described, rows)

    def ranked(self, targets: Floats, k: int, *, wide: bool = False) -> tuple[Floats, Ints]:
        shared, own = (pool.ranked(targets, k, wide=wide) for pool in (self._shared, self._own))
        return self._merged(shared, own, self._start, k)

    def among(self, targets: Floats, k: int, allowed: Mask) -> list[Ints] | None:
        found = self._shared.among(targets, k, allowed[: self._start])
        if found is None:
            return None
        own = self.scan(targets, np.flatnonzero(allowed[self._start :]) + self._start, k)
        return [np.concatenate(both) for both in zip(found, own, strict=True)]

    def _from_both(self, read: Callable[[Pool, Ints], Floats], rows: Ints) -> Floats:
        own = rows >= self._start
        if not own.any():
            return read(self._shared, rows)
        mine = read(self._own, rows[own] - self._start)
        found = np.empty((len(rows), mine.shape[1]), np.float32)
        found[own], found[~own] = mine, read(self._shared, rows[~own])
        return found
