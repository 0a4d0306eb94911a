"""What a query's neighbours alone say about its answer."""

import math
from typing import NamedTuple

import numpy as np

from shotpick.runtime.arrays import Floats, Ints

POWER = 6.0
"""A neighbour's vote falls with this power of its cosine distance."""
NOWHERE = -1e4
"""The nearness of padding."""
_SAME = np.float32(1.0001)  # Keeps an equal input's nearness finite.


class Belief(NamedTuple):
    """The examples that speak for a query. An answer's chance is the sum of its rows' shares."""

    rows: Ints
    nearness: Floats
    shares: Floats


def nearness(cosines: Floats) -> Floats:
    """Turn cosines into minus the logarithm of their distance.

    Differences in it mean the same for any encoder, and an equal input outweighs all others.
    """
    found: Floats = -np.log(_SAME - np.minimum(cosines, 1))  # Half precision can round above 1.
    return found


def distance(near: float) -> float:
    """Turn a nearness back into a cosine distance."""
    return max(0.0, math.exp(-near) + 1 - float(_SAME))


def of_neighbours(rows: Ints, cosines: Floats) -> Belief:
    near = nearness(cosines)
    votes = np.exp(POWER * (near - near.max(initial=NOWHERE)))
    return Belief(rows, near, votes / votes.sum())
