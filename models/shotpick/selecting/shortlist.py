"""The candidates of a policy that scores them itself."""

import numpy as np

from shotpick.pool import Pool
from shotpick.pool.segment import ID
from shotpick.runtime.arrays import Floats, Ints
from shotpick.selecting.constraints import Constraints

SPARE = 2
"""A search fetches this many times the rows that are wanted, since some may not be eligible."""
_ROUNDING = 1e-5


def shortlist(
    pool: Pool, targets: Floats, found: list[Ints], constraints: Constraints, size: int
) -> Ints:
    """Return the `size` eligible rows nearest each target, in ascending order. `found` are FAISS's.

    Ties go by a hash of the id, so the list is the same however the pool was built or searched.
    """
    chosen = []
    for target, rows in zip(targets, found, strict=True):
        best = _nearest(
            pool, target, rows, constraints, size, complete=len(rows) == len(pool.alive)
        )
        if best is None and pool.index.spec.kind != "flat":
            rows = pool.search(target[None], 32 * size, wide=True)[0]
            best = _nearest(pool, target, rows, constraints, size, complete=False)
        if best is None:
            rows = pool.scan(target, constraints.all_eligible(), size)
            best = _nearest(pool, target, rows, constraints, size, complete=True)
        assert best is not None
        chosen.append(best)
    return np.unique(np.concatenate(chosen))


def _nearest(
    pool: Pool, target: Floats, rows: Ints, constraints: Constraints, size: int, *, complete: bool
) -> Ints | None:
    """Choose the nearest eligible rows. Return None if an unfetched row could be among them."""
    scores = pool.scores(pool.keys(rows), target)
    kept = constraints.allow(rows)
    if not complete and len(rows):
        kept &= scores > scores.min() + _ROUNDING * (1 + abs(scores.min()))
    if not complete and kept.sum() < size:
        return None
    best: Ints = rows[kept][np.lexsort((pool.facts[ID, rows[kept]], -scores[kept]))[:size]]
    return best
