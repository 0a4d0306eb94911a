"""Whether one method really beats another on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

_LEVEL = 0.05
FEWEST_DIFFERENCES = 6  # With fewer, even winning them all has a p-value above the level.
_RESAMPLES = 2**14


@dataclass(frozen=True)
class PairedTest:
    """The result of comparing two methods on the same rows."""

    won: int
    lost: int
    p: float
    ahead: bool

    @property
    def significant(self) -> bool:
        return self.p < _LEVEL

    def sentence(self, rival: str) -> str:
        """Return what may be claimed, to follow a method's name."""
        counts = f"{self.won} rows won and {self.lost} lost"
        if self.won + self.lost < FEWEST_DIFFERENCES:
            return f"differs from {rival} on too few rows to tell ({counts})"
        counts += ", p < 0.001" if self.p < 0.001 else f", p = {self.p:.3f}"
        if not self.significant:
            return f"is not distinguishable from {rival} on these rows ({counts})"
        return f"{'beats' if self.ahead else 'loses to'} {rival} ({counts})"


def paired_test(scores: Sequence[float], baseline: Sequence[float]) -> PairedTest:
    """Test two-sidedly how often flipping signs gives such a gap. Higher scores are better.

    That is exact for right-or-wrong scores (McNemar's test) and for up to 14 differences. With
    more, the flips are sampled, which keeps the test's level.
    """
    gaps = np.subtract(scores, baseline, dtype=float)
    gaps = gaps[abs(gaps) > 1e-12]
    won, p = int((gaps > 0).sum()), 1.0
    if len({*abs(gaps)}) == 1:
        p = stats.binomtest(won, len(gaps)).pvalue
    elif len(gaps):
        flips = stats.permutation_test(
            [gaps], np.mean, permutation_type="samples", n_resamples=_RESAMPLES, batch=256, rng=0
        )
        p = float(flips.pvalue)
    return PairedTest(won, len(gaps) - won, float(p), bool(gaps.sum() > 0))
