"""Finds the eligible rows nearest a policy's targets."""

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
    if rows.shape[1] > size and constraints.allow_all(head := rows[:, :size].ravel()):
        edges = scores[:, size - 1 : size + 1].tolist()
        if all(abs(last - beyond) > ROUNDING * (1 + abs(last)) for last, beyond in edges):
            return head.tolist()
    lines = zip(targets, rows, strict=True)
    return [row for line in lines for row in _exact(pool, *line, constraints, size).tolist()]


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
