"""95% confidence intervals."""

import math
from collections.abc import Sequence

import numpy as np

_Z = 1.959964
_RESAMPLES = 4000


def interval(values: Sequence[float], *, binary: bool = False) -> tuple[float, float]:
    """For a mean: Wilson's interval for right-or-wrong scores, and else a seeded bootstrap."""
    n, array = len(values), np.array(values)
    if binary:
        p, pull = float(array.mean()), _Z**2 / n
        half = _Z * math.sqrt(p * (1 - p) / n + pull / (4 * n))
        return max(0, (p + pull / 2 - half) / (1 + pull)), min(
            1, (p + pull / 2 + half) / (1 + pull)
        )
    rng = np.random.default_rng(0)
    means = [array[rng.integers(n, size=n)].mean() for _ in range(_RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def paired(scores: Sequence[float], baseline: Sequence[float]) -> tuple[float, tuple[float, float]]:
    """The mean difference on the same rows, and its interval."""
    differences = [a - b for a, b in zip(scores, baseline, strict=True)]
    return float(np.mean(differences)), interval(differences)
