"""95% confidence intervals."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

_RESAMPLES = 4000


def interval(values: Sequence[float], *, binary: bool = False) -> tuple[float, float]:
    """For a mean: Wilson's interval for right-or-wrong scores, and else a seeded bootstrap."""
    low: float
    high: float
    if binary:
        low, high = stats.binomtest(round(sum(values)), len(values)).proportion_ci(method="wilson")
    elif len(values) == 1:  # SciPy resamples no fewer than two.
        low = high = values[0]
    else:
        low, high = stats.bootstrap(
            [np.array(values, float)],
            np.mean,
            n_resamples=_RESAMPLES,
            batch=100,
            method="percentile",
            rng=0,
        ).confidence_interval
    return float(low), float(high)


def paired(scores: Sequence[float], baseline: Sequence[float]) -> tuple[float, tuple[float, float]]:
    """The mean difference on the same rows, and its interval."""
    differences = [a - b for a, b in zip(scores, baseline, strict=True)]
    return float(np.mean(differences)), interval(differences)
