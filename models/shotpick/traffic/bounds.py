"""The statistics of skipping: a certified threshold, and a test that can stop it at any time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RISK = 0.05
"""The chance that a certificate is wrong, and also that a sound one is ever stopped."""
_STEPS = 100
_FALL = 0.03  # The checks are quickest to notice a fall of this size.
_PATIENCE = 200  # Half of the risk is spent on falls that begin within so many checks.


def supports(disagreements: int, calls: int, agreement: float) -> bool:
    """Tell whether the one-sided 95% Clopper-Pearson bound on agreement is at least this."""
    if disagreements >= calls * (1 - agreement):
        return False
    wrong = np.arange(disagreements + 1)
    ways = np.concatenate([[0], np.log((calls - wrong[:-1]) / wrong[1:]).cumsum()])
    chances = ways + wrong * math.log(1 - agreement) + (calls - wrong) * math.log(agreement)
    return bool(np.logaddexp.reduce(chances) <= math.log(RISK))


def fewest_calls(agreement: float) -> int:
    """Count the calls that it takes to certify this agreement, if every one of them agrees."""
    return math.ceil(math.log(RISK) / math.log(agreement))


def certified_threshold(
    confidences: Sequence[float], agrees: Sequence[bool], agreement: float
) -> float | None:
    """Find the lowest confidence from which predictions keep the bound. None if there is none.

    Thresholds are tested from a high one downwards, and the first that fails ends the search, so
    the 95% holds for all of them together. The confidences alone choose where it starts: at the
    threshold that they expect to pass most clearly. A confidence of 0 is never skipped.
    """
    sure = np.array(confidences, float)
    order = np.argsort(-sure, kind="stable")[: np.count_nonzero(sure > 0)]
    sure, wrong = sure[order], (~np.array(agrees, bool)[order]).cumsum()
    counts = np.flatnonzero(np.diff(sure, append=-1)) + 1  # Equal confidences go together.
    counts = counts[counts >= fewest_calls(agreement)]
    if not len(counts):
        return None
    counts = counts[np.unique(np.linspace(0, len(counts) - 1, _STEPS).round().astype(int))]
    expected = (1 - sure).cumsum()[counts - 1]
    margins = (counts * (1 - agreement) - expected) / np.sqrt(counts)
    threshold = None
    for count in counts[int(margins.argmax()) :].tolist():
        if not supports(int(wrong[count - 1]), count, agreement):
            break
        threshold = float(sure[count - 1])
    return threshold


class Checks(NamedTuple):
    """The checks of one certificate so far, and the evidence that its bound no longer holds.

    The evidence is a likelihood ratio, averaged over all the times at which a fall may have begun.
    While the bound holds it is a supermartingale, so by Ville's inequality it ever reaches
    `1 / RISK` with a chance of at most `RISK`, however often it is looked at.
    """

    made: int = 0
    agreed: int = 0
    evidence: float = 0.0
    stopped: bool = False

    def after(self, agrees: bool, agreement: float) -> "Checks":
        """Add one check. A stop is final."""
        allowed = 1 - agreement
        fallen = min(allowed + _FALL, (1 + allowed) / 2)
        ratio = (1 - fallen) / agreement if agrees else fallen / allowed
        begins_now = _PATIENCE / (self.made + _PATIENCE) / (self.made + _PATIENCE + 1)
        evidence = min((self.evidence + begins_now) * ratio, 1 / RISK)
        return Checks(
            self.made + 1, self.agreed + agrees, evidence, self.stopped or evidence >= 1 / RISK
        )
