"""95% confidence intervals."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from shotpick_training.scoring.paired import FEWEST_DIFFERENCES, paired_test

_RESAMPLES, _MANY_ROWS = 4000, 30


def interval(values: Sequence[float], *, binary: bool = False) -> tuple[float, float]:
    """Give a mean's interval: Wilson's for right-or-wrong scores, and else a seeded bootstrap."""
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
    """Return the mean difference on the same rows, and its interval.

    The interval excludes zero exactly when `paired_test` finds the difference significant.
    """
    gaps = np.subtract(scores, baseline, dtype=float)
    mean, test = float(gaps.mean()), paired_test(scores, baseline)
    if len(gaps) >= _MANY_ROWS and test.won + test.lost >= FEWEST_DIFFERENCES:
        low, high = interval(gaps.tolist())
    else:  # Rows may agree by chance, so a win and a loss are added (Bonett and Price).
        size = max(abs(gaps).max(), np.ptp([*scores, *baseline])) or 1.0
        padded = np.append(gaps, [size, -size])
        margin = stats.norm.isf(0.025) * padded.std() / len(padded) ** 0.5
        low = min(mean, max(-size, padded.mean() - margin))
        high = max(mean, min(size, padded.mean() + margin))
    if (low > 0 or high < 0) != test.significant:  # Its near end then follows from the p-value.
        near = mean * (1 - stats.norm.isf(0.025) / max(stats.norm.isf(test.p / 2), 1))
        low, high = (near, high) if mean > 0 else (low, near)
    return mean, (float(low), float(high))
