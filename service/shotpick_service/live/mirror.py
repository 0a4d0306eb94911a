"""Giving another version of a selector the examples of the live pool."""

import numpy as np

from shotpick import BundleError, Selector
from shotpick.pool import Pool
from shotpick.pool.segment import CONTENT, ID
from shotpick.runtime.arrays import Ints
from shotpick_service.edits.log import Edit
from shotpick_service.edits.pools import Pools


def mirrored(other: Selector, live: Pools) -> Pools:
    """Give a version the live pools. It keeps its keys for equal examples, and embeds the rest."""
    ours, theirs = live.shared.pool, other.pool
    rows = np.flatnonzero(ours.alive)
    built_in = rows[rows < len(ours.base.keys)]
    same = built_in[np.isin(_signatures(ours)[built_in], _signatures(theirs))]
    differing = map(ours.example, np.setdiff1d(rows, same).tolist())
    gone = np.flatnonzero(~np.isin(theirs.facts[ID], ours.facts[ID, rows])).tolist()
    edits = [
        Edit(
            [example for example in differing if theirs.get(example.id) != example],
            [theirs.example(row).id for row in gone],
        ),
        *(Edit(list(pool), namespace=namespace) for namespace, pool in live.own.items()),
    ]
    pools, misfits = Pools(other).applied(edits)
    if misfits:
        raise BundleError(f"{len(misfits)} live examples do not fit it: {misfits[0]}")
    return pools


def _signatures(pool: Pool) -> Ints:
    """Hash each of a bundle's own rows by its id, its content and what filters see."""
    base = pool.base
    found: Ints = base.facts[ID] + 3 * base.facts[CONTENT]
    np.add.at(found, base.tags[1], base.tags[0])
    return found
