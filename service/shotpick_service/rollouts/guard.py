"""Whether one version scores worse than another, by a test that may be checked continually.

It is the mixture sequential probability ratio test of Johari et al., "Always Valid Inference"
(2017), with estimated variances.
"""

import math
from collections.abc import Mapping
from itertools import permutations

from shotpick_service.outcomes.store import Tally

_FALSE_ALARMS = 0.05  # The chance of ever stopping one of several equal versions.
_LIKELY_GAP = 0.1  # The test is quickest for differences of about this size.
_FEWEST = 30  # Outcomes of each, before their means count as normal.
_Z95 = 1.96


def worse(tallies: Mapping[str, Tally], versions: int) -> tuple[str, str] | None:
    """A version that is worse, and the one that beats it. The trial began with `versions`."""
    bar = math.log(max(1, math.comb(versions, 2)) / _FALSE_ALARMS)
    for (name, own), (rival, theirs) in permutations(tallies.items(), 2):
        enough = min(own.feedback, theirs.feedback) >= _FEWEST
        if enough and mean(own) < mean(theirs) and _log_evidence(own, theirs) >= bar:
            return name, rival
    return None


def mean(tally: Tally) -> float:
    return min(1.0, max(0.0, tally.total / tally.feedback))


def interval(tally: Tally) -> tuple[float, float]:
    """95%, for one look. It always holds the mean."""
    centre = (tally.total + 2) / (tally.feedback + 4)
    margin = _Z95 * math.sqrt(_variance(tally) / (tally.feedback + 4))
    return max(0.0, min(mean(tally), centre - margin)), min(1.0, max(mean(tally), centre + margin))


def _log_evidence(a: Tally, b: Tally) -> float:
    pooled = _variance(Tally(0, a.feedback + b.feedback, a.total + b.total, a.squares + b.squares))
    # The larger estimate, since a few rare failures in a small arm would fool the other.
    noise = max(
        pooled / a.feedback + pooled / b.feedback,
        _variance(a) / a.feedback + _variance(b) / b.feedback,
    )
    spread = noise + _LIKELY_GAP**2
    return (math.log(noise / spread) + (mean(a) - mean(b)) ** 2 * (1 / noise - 1 / spread)) / 2


def _variance(tally: Tally) -> float:
    """With two right and two wrong answers added, as Agresti and Coull do."""
    count = tally.feedback + 4
    return (tally.squares + 2) / count - ((tally.total + 2) / count) ** 2
