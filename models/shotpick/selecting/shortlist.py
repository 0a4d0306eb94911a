"""Finds the eligible rows nearest a policy's targets."""

from functools import partial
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

Head = list[int] | None
"""The eligible rows nearest one target. None while they are not known."""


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
    if None in heads:
        heads = _completed(pool, targets, rows, heads, constraints, size)
    return [row for head in heads for row in head or ()]


def _head(rows: list[int], scores: list[float], allowed: list[bool], size: int) -> Head:
    """Take the first `size` eligible rows that a search found, unless a tie leaves it open."""
    if False in allowed:
        rows, scores = [*compress(rows, allowed)], [*compress(scores, allowed), scores[-1]]
    if len(rows) < size:
        return None
    last, beyond = scores[size - 1 : size + 1]
    return rows[:size] if abs(last - beyond) > ROUNDING * (1 + abs(last)) else None


def _completed(
    pool: Pool, targets: Floats, rows: Ints, heads: list[Head], constraints: Constraints, size: int
) -> list[Head]:
    """Find the heads that the first search left open. Each try costs more than the one before."""
    nearest = partial(_nearest, pool, constraints, size)
    if (filtered := constraints.filtered(SCAN_ROWS)) is not None:
        for i, own in enumerate(pool.among(targets, size + SPARE, filtered) or ()):
            if heads[i] is None and len(best := nearest(targets[i], own) or []) == size:
                heads[i] = best
    for i, target in enumerate(targets):
        if heads[i] is None:
            own = rows[i][rows[i] >= 0]
            heads[i] = nearest(target, own, complete=len(own) == len(pool.alive))
        if heads[i] is None and constraints.at_most() > SCAN_ROWS:
            constraints.searched_widely(own := pool.search(target[None], WIDE, wide=True)[0])
            heads[i] = nearest(target, own, complete=False)
    if left := [i for i, head in enumerate(heads) if head is None]:
        scanned = pool.scan(targets[left], constraints.all_eligible(), size)
        for i, own in zip(left, scanned, strict=True):
            heads[i] = nearest(targets[i], own)
    return heads


def _nearest(
    pool: Pool,
    constraints: Constraints,
    size: int,
    target: Floats,
    rows: Ints,
    *,
    complete: bool = True,
) -> Head:
    """Choose the nearest eligible rows. Return None if an unfetched row could be among them."""
    kept = constraints.allow(rows)
    if not complete and np.count_nonzero(kept) < size:
        return None
    scores = pool.scores(pool.keys(rows), target)
    if not complete:
        kept &= scores > scores.min() + ROUNDING * (1 + abs(scores.min()))
        if np.count_nonzero(kept) < size:
            return None
    order = np.lexsort((pool.facts[ID, rows[kept]], -scores[kept]))
    best: list[int] = rows[kept][order[:size]].tolist()
    return best
