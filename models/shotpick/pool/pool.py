"""A pool: an immutable base, a small flat index of additions, and tombstones."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from shotpick.pool.additions import AddedRows
from shotpick.pool.index import Index, in_full_precision
from shotpick.pool.segment import ID, Segment, matching_tags
from shotpick.pool.stored import StoredExamples
from shotpick.runtime.arrays import Floats, Ints, Mask, Metric
from shotpick.runtime.device import Device
from shotpick.schema.examples import Example
from shotpick.values import fingerprint

_DEAD_ROWS = 64  # Removed additions are dropped once they outnumber the live ones by this many.
_ROWS_AT_ONCE, _FEW_ADDED = 1024, 256
_FLOATS_AT_ONCE = 1 << 16  # Few enough to stay in the cache while they are scored.


class Pool:
    """The examples that can be picked, with the index that finds them.

    An edit makes a new pool that shares the base, so searches need no lock.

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
        self._added = base.subset(np.empty(0, np.int64))
        self._additions: AddedRows | None = None
        self.facts = base.facts
        self.alive: Mask = np.ones(self._base_size, np.bool_)

    def edited(self, add: Segment | None = None, remove: Iterable[str] = ()) -> "Pool":
        """Return a pool without the ids in `remove`. `add` replaces the examples with its ids."""
        pool, new = copy.copy(self), len(add.keys) if add else 0
        pool.alive = np.concatenate([self.alive, np.ones(new, np.bool_)])
        pool.alive[self.rows_of(remove)] = False
        if add and new:
            pool.alive[self.rows_with(add.facts[ID])] = False
            pool._append(add)
        added = pool.alive[self._base_size :]
        if len(added) > 2 * np.count_nonzero(added) + _DEAD_ROWS:
            kept = pool._added.subset(np.flatnonzero(added))
            pool._added, pool._additions = self.base.subset(np.empty(0, np.int64)), None
            pool.facts = self.base.facts
            pool.alive = np.concatenate([pool.alive[: self._base_size], added[added]])
            if len(kept.keys):
                pool._append(kept)
        return pool

    def _append(self, more: Segment) -> None:
        seen = len(self._added.keys)
        while not (grown := self._additions and self._additions.extended(seen, more)):
            self._additions = AddedRows(self._added, self.facts)
        self._added, self.facts = grown

    def emptied(self) -> "Pool":
        """Return a pool for the same keys, with no rows."""
        return Pool(self.base.subset(np.empty(0, np.int64)), self.metric)

    def added(self, ids: Sequence[str]) -> Segment | None:
        """Return these examples with their keys, in this order; None unless edits added them
        all.
        """
        rows = self.rows_of(ids)
        if len(rows) != len(ids) or (rows < self._base_size).any():
            return None
        place = dict(zip(self.facts[ID, rows].tolist(), rows.tolist(), strict=True))
        return self._added.subset(
            np.array([place[fingerprint(id)] for id in ids]) - self._base_size
        )

    def by_input(self) -> "Pool":
        """Return the same rows, with the keys of plain nearest neighbours."""
        pool = copy.copy(self)
        pool.metric, pool.base = "l2", replace(self.base, keys=self.base.vectors)
        pool.index = Index.in_place(self.base.vectors)
        pool._added, pool._additions = replace(self._added, keys=self._added.vectors), None
        return pool

    def __len__(self) -> int:
        return int(np.count_nonzero(self.alive))

    def __iter__(self) -> Iterator[Example]:
        return map(self.example, np.flatnonzero(self.alive).tolist())

    def example(self, row: int) -> Example:
        if row < self._base_size:
            return self.base.examples[row]
        return self._added.examples[row - self._base_size]

    def size_of(self, row: int) -> int:
        """Return the bytes that a row's example takes as JSON."""
        stored = self.base.examples
        if row < len(self.base.keys) and isinstance(stored, StoredExamples):
            return stored.size_of(row)
        return self.example(row).size

    def get(self, example_id: str) -> Example | None:
        rows = self.rows_of([example_id])
        return self.example(int(rows[0])) if len(rows) else None

    def rows_of(self, ids: Iterable[str]) -> Ints:
        """Return the live rows with any of these ids."""
        return self.rows_with(np.array([fingerprint(name) for name in ids], np.int64))

    def rows_with(self, wanted: Ints) -> Ints:
        """Find the live rows whose ids have these fingerprints."""
        rows = np.flatnonzero(np.isin(self._added.facts[ID], wanted)) + self._base_size
        if self._base_size:
            known = self.base.facts[ID]
            places = known.searchsorted(wanted, sorter=self._by_id)
            nearest = self._by_id[np.minimum(places, self._base_size - 1)]
            rows = np.concatenate([nearest[known[nearest] == wanted], rows])
        return rows[self.alive[rows]]

    def matching(self, wanted: Mapping[str, Any]) -> Mask:
        """Mark the live rows whose metadata has, for every key, one of its wanted values."""
        mask = self.alive if wanted else self.alive.copy()
        for key, values in wanted.items():
            found = np.zeros(len(mask), np.bool_)
            for value in values if isinstance(values, list) else [values]:
                for mark in matching_tags(key, value):
                    found[self.base.tagged(mark)] = True
                    found[self._added.tags[1, self._added.tags[0] == mark] + self._base_size] = True
            mask = np.logical_and(mask, found, out=found)
        return mask

    def keys(self, rows: Ints) -> Floats:
        return self._gathered(self.base.keys, self._added.keys, rows)

    def vectors(self, rows: Ints) -> Floats:
        """Return the inputs as the encoder sees them."""
        return self._gathered(self.base.vectors, self._added.vectors, rows)

    def distances(self, rows: Ints, query: Floats) -> Floats:
        """Compute the cosine distances from an embedded query to these rows' inputs."""
        query = query[: self.base.vectors.shape[1]]
        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        return cast(Floats, 1 - np.concatenate([np.vecdot(self.vectors(p), query) for p in parts]))

    def metadata_values(self, alive: Mask | None = None) -> dict[str, list[Any]]:
        """List the metadata keys of the live rows, each with some of its values."""
        alive = self.alive if alive is None else alive
        return merged_values(
            self.base.metadata_values(alive[: self._base_size]),
            self._added.metadata_values(alive[self._base_size :]),
        )

    def described(self, rows: Ints) -> Floats:
        """Return the rows' keys, each followed by its example's sparse features."""
        if not self.base.features.shape[1]:
            return self.keys(rows)
        features = self._gathered(self.base.features, self._added.features, rows)
        return np.concatenate([self.keys(rows), features], 1)

    def _gathered(self, base: Floats, added: Floats, rows: Ints) -> Floats:
        if not len(base):
            return added[rows]
        found = in_full_precision(base.take(rows, 0, mode="clip"))
        if len(added) and np.count_nonzero(new := rows >= self._base_size):
            found[new] = added[rows[new] - self._base_size]
        return found

    def scores(self, keys: Floats, target: Floats) -> Floats:
        """Score keys exactly, higher for nearer. With L2 and unit vectors, this is the cosine."""
        if self.metric == "inner_product":
            return cast(Floats, np.vecdot(keys, target))
        offsets = keys - target
        return cast(Floats, 1 - np.vecdot(offsets, offsets) / 2)

    def scan(self, targets: Floats, rows: Ints, k: int) -> list[Ints]:
        """Find each target's nearest `k` of `rows`, and all that tie with them, by scoring all."""
        if len(rows) <= k:
            return [rows] * len(targets)
        size = max(1, _FLOATS_AT_ONCE // targets.shape[1])
        parts = np.split(rows, range(size, len(rows), size))
        scores = np.hstack([self.scores(self.keys(part), targets[:, None]) for part in parts])
        return [rows[own >= np.partition(own, -k)[-k]] for own in scores]

    def search(self, targets: Floats, k: int, *, wide: bool = False) -> list[Ints]:
        """Find each target's nearest `k` rows, removed ones included.

        `wide` makes an approximate index look further.
        """
        rows = self.nearest(targets, k, wide=wide)
        return [found if found.size and found[-1] >= 0 else found[found >= 0] for found in rows]

    def nearest(self, targets: Floats, k: int, *, wide: bool = False) -> Ints:
        """Search, and return the rows as one array, padded with -1."""
        return self.ranked(targets, k, wide=wide)[1]

    def ranked(self, targets: Floats, k: int, *, wide: bool = False) -> tuple[Floats, Ints]:
        """Search, and return FAISS's distances or inner products before the rows."""
        found = self.index.search(targets, k, wide=wide)
        if self.base.keys.dtype == np.float16 and self.index.spec.kind == "ivf":
            found = self._rescored(targets, found[1])
        if not len(self._added.keys):
            return found
        if len(added := self._added.keys) > _FEW_ADDED:
            more = Index.in_place(added, self.metric).search(targets, k)
        else:  # For so few, FAISS takes longer to begin than NumPy does to score them all.
            scores = targets @ added.T
            if self.metric == "l2":
                scores = np.vecdot(targets, targets)[:, None] + np.vecdot(added, added) - 2 * scores
            more = scores, np.arange(len(added))[None].repeat(len(targets), 0)
        return self._merged(found, more, self._base_size, k)

    def among(self, targets: Floats, k: int, allowed: Mask) -> list[Ints] | None:
        """Find at least each target's nearest `k` of the `allowed` rows, in no order.

        Return None where the index cannot leave rows out as it searches.
        """
        found = self.index.search_among(targets, k, allowed[: self._base_size])
        if found is None:
            return None
        added = np.flatnonzero(allowed[self._base_size :]) + self._base_size
        lines = zip(found, self.scan(targets, added, k), strict=True)
        return [np.concatenate([own[own >= 0], more]) for own, more in lines]

    def _rescored(self, targets: Floats, rows: Ints) -> tuple[Floats, Ints]:
        """Rank what a large pool's index found by the keys themselves. It holds only 8 bits."""
        scores = self.scores(self.keys(rows), targets[:, None])
        scores[rows < 0] = -np.inf
        order = np.arange(len(rows))[:, None], (-scores).argsort(kind="stable")
        return 2 - 2 * scores[order] if self.metric == "l2" else scores[order], rows[order]

    def _merged(
        self, first: tuple[Floats, Ints], second: tuple[Floats, Ints], offset: int, k: int
    ) -> tuple[Floats, Ints]:
        """Merge two searches' results into the best `k`.

        Cut to the best k, or a far row of one could beat an unfetched row of the other.
        """
        scores = np.concatenate([first[0], second[0]], 1)
        rows = np.concatenate([first[1], second[1] + offset * (second[1] >= 0)], 1)
        best = (scores if self.metric == "l2" else -scores).argsort(kind="stable")[:, :k]
        lines = np.arange(len(best))[:, None]
        return scores[lines, best], rows[lines, best]


def merged_values(a: dict[str, list[Any]], b: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return {
        key: [*a.get(key, ()), *(v for v in b.get(key, ()) if v not in a.get(key, ()))]
        for key in a | b
    }
