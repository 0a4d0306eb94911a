"""Sampling that gives a query the same answer every time."""

import numpy as np
from numpy.typing import NDArray

from shotpick.runtime.arrays import Ints


def gumbel(seed: int, names: Ints) -> NDArray[np.float64]:
    """Make seeded noise for each name. The largest logit plus noise is a draw from the softmax.

    A name's noise is a hash of it and the seed, so that adding or removing one candidate leaves
    the contest between the others as it was.
    """
    bits = (names ^ seed).view(np.uint64)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0x9E3779B97F4A7C15):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(factor)
    uniform = ((bits >> np.uint64(12)).astype(np.float64) + 0.5) / 2**52
    return -np.log(-np.log(uniform))
