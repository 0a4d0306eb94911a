"""A pool: an immutable base, a small flat index of additions, and tombstones."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from shotpick.pool.index import Index
from shotpick.pool.segment import CONTENT, ID, QUERY, Segment, matching_tags
from shotpick.runtime.arrays import Floats, Ints, Mask
from shotpick.runtime.device import Device
from shotpick.schema.examples import Example
from shotpick.schema.values import fingerprint
from shotpick.selecting.policy import Metric

_ROWS_AT_ONCE = 1024
_FLOATS_AT_ONCE = 1 << 16  # Few enough to stay in the cache while they are scored.


class Pool:
    """An edit makes a new pool that shares the base, so searches need no lock.

    Rows number the base's examples first and then the additions.
    """

    def __init__(
        self, base: Segment, metric: Metric, device: Device = "cpu", *, index: Index | None = None
    ) -> None:
        self.metric = metric
        self.index = index or Index.flat(base.keys, metric, device)
        self.base = base
        self._base_size = len(base.keys)
        self._by_id = np.argsort(base.facts[ID])
        self._set_edits(base.subset(np.empty(0, np.int64)), np.ones(self._base_size, np.bool_))

    def _set_edits(self, added: Segment, base_alive: Mask) -> None:
        self._added = added
        self._added_index = Index.flat(added.keys, self.metric) if len(added.keys) else None
        self.facts = self.base.facts
        if len(added.keys):
            self.facts = np.concatenate([self.facts, added.facts], axis=1)
        self.alive: Mask = np.concatenate([base_alive, np.ones(len(added.keys), np.bool_)])
        self._size = int(self.alive.sum())

    def edited(self, add: Segment | None = None, remove: Iterable[str] = ()) -> "Pool":
        """A pool without the ids in `remove`, in which `add` replaces examples with its ids."""
        alive = self.alive.copy()
        alive[
            self.rows_of([*remove, *(example.id for example in (add.examples if add else ()))])
        ] = False
        kept = self._added.subset(np.flatnonzero(alive[self._base_size :]))
        pool = copy.copy(self)
        pool._set_edits(Segment.joined([kept, add]) if add else kept, alive[: self._base_size])
        return pool

    def by_input(self) -> "Pool":
        """The same rows, with the keys of plain nearest neighbours."""
        pool = copy.copy(self)
        pool.metric, pool.base = "l2", replace(self.base, keys=self.base.vectors)
        pool.index = Index.in_place(self.base.vectors)
        added = replace(self._added, keys=self._added.vectors)
        pool._set_edits(added, self.alive[: self._base_size])
        return pool

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Example]:
        return map(self.example, np.flatnonzero(self.alive).tolist())

    def example(self, row: int) -> Example:
        if row < self._base_size:
            return self.base.examples[row]
        return self._added.examples[row - self._base_size]

    def get(self, example_id: str) -> Example | None:
        rows = self.rows_of([example_id])
        return self.example(int(rows[0])) if len(rows) else None

    def rows_of(self, ids: Iterable[str]) -> Ints:
        """The live rows with any of these ids."""
        wanted = np.array([fingerprint(name) for name in ids], np.int64)
        rows = np.flatnonzero(np.isin(self._added.facts[ID], wanted)) + self._base_size
        if self._base_size:
            known = self.base.facts[ID]
            places = known.searchsorted(wanted, sorter=self._by_id)
            nearest = self._by_id[np.minimum(places, self._base_size - 1)]
            rows = np.concatenate([nearest[known[nearest] == wanted], rows])
        return rows[self.alive[rows]]

    def conflicts(self, examples: Sequence[Example], removed: Iterable[str] = ()) -> list[str]:
        """The ids of rows that would stay, and give another answer to one of these questions."""
        asked = {example.question_hash for example in examples}
        rows = np.flatnonzero(np.isin(self.facts[QUERY], list(asked)) & self.alive)
        agreeing = {example.content_hash for example in examples}
        found = [
            self.example(row).id
            for row in rows.tolist()
            if self.facts[CONTENT, row] not in agreeing
        ]
        going = {*removed, *(example.id for example in examples)}
        return [name for name in found if name not in going]

    def matching(self, wanted: Mapping[str, Any]) -> Mask:
        """Live rows whose metadata has, for every key, one of its wanted values."""
        mask = self.alive.copy()
        for key, values in wanted.items():
            found = np.zeros_like(mask)
            for value in values if isinstance(values, list) else [values]:
                for mark in matching_tags(key, value):
                    found[self.base.tagged(mark)] = True
                    found[self._added.tagged(mark) + self._base_size] = True
            mask &= found
        return mask

    def keys(self, rows: Ints) -> Floats:
        return self._gathered(self.base.keys, self._added.keys, rows)

    def vectors(self, rows: Ints) -> Floats:
        """The inputs as the encoder sees them."""
        return self._gathered(self.base.vectors, self._added.vectors, rows)

    def distances(self, rows: Ints, query: Floats) -> Floats:
        """Cosine distances from an embedded query to these rows' inputs."""
        query = query[: self.base.vectors.shape[1]]
        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        return cast(Floats, 1 - np.concatenate([np.vecdot(self.vectors(p), query) for p in parts]))

    def metadata_values(self) -> dict[str, list[Any]]:
        return self._added.metadata_values | self.base.metadata_values

    def described(self, rows: Ints) -> Floats:
        """Keys, each followed by its example's sparse features."""
        features = self._gathered(self.base.features, self._added.features, rows)
        return np.hstack([self.keys(rows), features])

    def _gathered(self, base: Floats, added: Floats, rows: Ints) -> Floats:
        if not len(base):
            return added[rows]
        found: Floats = base.take(rows, 0, mode="clip")
        if self._added_index is not None:
            new = rows >= self._base_size
            found[new] = added[rows[new] - self._base_size]
        return found

    def scores(self, keys: Floats, target: Floats) -> Floats:
        """Exact scores, higher for nearer. With L2 and unit vectors, this is the cosine."""
        if self.metric == "inner_product":
            return cast(Floats, np.vecdot(keys, target))
        offsets = keys - target
        return cast(Floats, 1 - np.vecdot(offsets, offsets) / 2)

    def scan(self, target: Floats, rows: Ints, k: int) -> Ints:
        """The nearest `k` of `rows` and all that tie with them, by scoring every one."""
        if len(rows) <= k:
            return rows
        size = max(1, _FLOATS_AT_ONCE // len(target))
        parts = np.split(rows, range(size, len(rows), size))
        scores = np.concatenate([self.scores(self.keys(part), target) for part in parts])
        nearest: Ints = rows[scores >= np.partition(scores, -k)[-k]]
        return nearest

    def search(self, targets: Floats, k: int, *, wide: bool = False) -> list[Ints]:
        """For each target, the nearest `k` rows, tombstoned ones included.

        `wide` makes an approximate index look further.
        """
        rows = self.nearest(targets, k, wide=wide)
        return [found if found.size and found[-1] >= 0 else found[found >= 0] for found in rows]

    def nearest(self, targets: Floats, k: int, *, wide: bool = False) -> Ints:
        """`search` as one array, padded with -1."""
        scores, rows = self.index.search(targets, k, wide=wide)
        if self._added_index is not None:
            more_scores, more = self._added_index.search(targets, k)
            rows = np.hstack([rows, np.where(more < 0, -1, more + self._base_size)])
            # Cut to the best k overall, or a far addition could beat an unfetched base row.
            distances = np.hstack([scores, more_scores]) * (1 if self.metric == "l2" else -1)
            best = np.argsort(distances, axis=1, kind="stable")[:, :k]
            rows = np.take_along_axis(rows, best, axis=1)
        return rows


def describe_conflicts(ids: Sequence[str]) -> str:
    return f"the pool keeps other answers to the same questions, in the examples {list(ids[:10])}"
