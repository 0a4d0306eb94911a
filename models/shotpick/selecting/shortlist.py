"""Finds the eligible rows nearest a policy's targets."""

from itertools import compress

import numpy as np

from shotpick.pool import Pool
from shotpick.pool.segment import ID
from shotpick.runtime.arrays import Floats, Ints
from shotpick.selecting.constraints import Constraints

SPARE = 8
"""A search fetches this many more rows than are wanted, since some may not be eligible."""
ROUNDING = 1e-5  # FAISS and exact scoring may order keys differently within this.
WIDE = 1024
SCAN_ROWS = 16_384  # With more allowed rows than this, a wide search is tried before a scan.


def shortlist(
    pool: Pool, targets: Floats, found: tuple[Floats, Ints], constraints: Constraints, size: int
) -> list[int]:
    """List the `size` eligible rows nearest each target. `found` is what `Pool.ranked` gave.

    Ties go by a hash of the id, so the list is the same however the pool was built or searched.
    """
    scores, rows = found
    if rows.shape[1] > size and rows.item(rows.argmin()) >= 0:
        lines = zip(rows.tolist(), scores.tolist(), constraints.allow(rows).tolist(), strict=True)
        heads = [_head(*line, size) for line in lines]
    else:
        heads = [None] * len(rows)
    if None in heads and (filtered := constraints.filtered(SCAN_ROWS)) is not None:
        for i, own in enumerate(pool.among(targets, size + SPARE, filtered) or ()):
            best = _nearest(pool, targets[i], own, constraints, size, complete=True)
            if heads[i] is None and best is not None and len(best) == size:
                heads[i] = best.tolist()
    return [
        row
        for i, head in enumerate(heads)
        for row in head or _exact(pool, targets[i], rows[i], constraints, size).tolist()
    ]


def _head(rows: list[int], scores: list[float], allowed: list[bool], size: int) -> list[int] | None:
    """Take the first `size` eligible rows that a search found, unless a tie leaves it open."""
    if False in allowed:
        rows, scores = [*compress(rows, allowed)], [*compress(scores, allowed), scores[-1]]
    if len(rows) < size:
        return None
    last, beyond = scores[size - 1 : size + 1]
    return rows[:size] if abs(last - beyond) > ROUNDING * (1 + abs(last)) else None


def _exact(pool: Pool, target: Floats, rows: Ints, constraints: Constraints, size: int) -> Ints:
    rows = rows[rows >= 0]
    best = _nearest(pool, target, rows, constraints, size, complete=len(rows) == len(pool.alive))
    if best is None and constraints.at_most() > SCAN_ROWS:
        constraints.searched_widely(rows := pool.search(target[None], WIDE, wide=True)[0])
        best = _nearest(pool, target, rows, constraints, size, complete=False)
    if best is None:
        rows = pool.scan(target, constraints.all_eligible(), size)
        best = _nearest(pool, target, rows, constraints, size, complete=True)
    assert best is not None
    return best


def _nearest(
    pool: Pool, target: Floats, rows: Ints, constraints: Constraints, size: int, *, complete: bool
) -> Ints | None:
    """Choose the nearest eligible rows. Return None if an unfetched row could be among them."""
    kept = constraints.allow(rows)
    if not complete and np.count_nonzero(kept) < size:
        return None
    scores = pool.scores(pool.keys(rows), target)
    if not complete:
        kept &= scores > scores.min() + ROUNDING * (1 + abs(scores.min()))
        if np.count_nonzero(kept) < size:
            return None
    best: Ints = rows[kept][np.lexsort((pool.facts[ID, rows[kept]], -scores[kept]))[:size]]
    return best
