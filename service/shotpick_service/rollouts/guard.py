"""Telling whether one version scores worse than another, by a test that may be checked continually.

It is the mixture sequential probability ratio test of Johari et al., "Always Valid Inference"
(2017), with estimated variances. No one namespace or unit may decide it, either way: the verdict
must hold with any one source left out, and may set aside the one source that most opposes it.
"""

import math
from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shotpick_service.outcomes.selection_id import SOURCES
from shotpick_service.outcomes.store import Tally

_FALSE_ALARMS = 0.05  # The chance of ever stopping one of several equal versions.
_LIKELY_GAP = 0.1  # The test is quickest for differences of about this size.
_FEWEST = 30  # Outcomes of each, before their means count as normal.
_Z95 = 1.96

Scores = NDArray[np.float64]
"""One version's count, sum and sum of squares: a row for each source, and a last one for none."""


def scores_of(version: str, total: Tally, by_source: Mapping[str, Tally]) -> Scores:
    """Arrange a version's stored tallies for the test."""
    rows = np.array([by_source.get(f"{version}/{n}", Tally())[1:] for n in range(SOURCES)], float)
    return np.vstack([rows, np.maximum(0, np.array(total[1:]) - rows.sum(0))])


def worse(scores: Mapping[str, Scores], versions: int) -> tuple[str, str] | None:
    """Find a version that is worse, and the one that beats it. The trial began with `versions`."""
    pairs = permutations(scores, 2)
    return next((p for p in pairs if is_worse(scores[p[0]], scores[p[1]], versions)), None)


def is_worse(own: Scores, theirs: Scores, versions: int) -> bool:
    both, bar = np.stack([own, theirs]), _bar(versions)
    without = _without_each(both)
    if without.min() >= bar and _evidence(both.sum(1)) >= bar:
        return True
    both[:, without.argmax()] = 0
    return bool(without.max() >= bar and _without_each(both).min() >= bar)


def seems_worse(own: Scores, theirs: Scores, versions: int) -> bool:
    """Apply the test to all outcomes together, whoever sent them."""
    return bool(_evidence(np.stack([own.sum(0), theirs.sum(0)])) >= _bar(versions))


def mean(tally: Tally) -> float:
    return min(1.0, max(0.0, tally.total / tally.feedback))


def interval(tally: Tally) -> tuple[float, float]:
    """Return the 95% interval of a mean score, for one look. It always holds the mean."""
    centre = (tally.total + 2) / (tally.feedback + 4)
    margin = _Z95 * math.sqrt(_variance(np.array(tally[1:])) / (tally.feedback + 4))
    return max(0.0, min(mean(tally), centre - margin)), min(1.0, max(mean(tally), centre + margin))


def _bar(versions: int) -> float:
    return math.log(max(1, math.comb(versions, 2)) / _FALSE_ALARMS)


def _without_each(both: Scores) -> Scores:
    evidence: Scores = _evidence(both.sum(1, keepdims=True) - both[:, :SOURCES])
    return evidence


def _evidence(sums: Scores) -> Any:
    """Compute the log likelihood ratio for the first of two versions being worse."""
    counts = np.maximum(1, sums[..., 0])
    # The larger estimate, since a few rare failures in a small arm would fool the other.
    noise = np.maximum(
        _variance(sums.sum(0)) * (1 / counts).sum(0), (_variance(sums) / counts).sum(0)
    )
    own, theirs = sums[..., 1] / counts
    spread, gap = noise + _LIKELY_GAP**2, np.maximum(0, theirs - own)
    evidence = (np.log(noise / spread) + gap**2 * (1 / noise - 1 / spread)) / 2
    return np.where(counts.min(0) >= _FEWEST, evidence, -np.inf)


def _variance(sums: Scores) -> Any:
    """Estimate a score's variance, with two right and two wrong answers added (Agresti, Coull)."""
    count = sums[..., 0] + 4
    return (sums[..., 2] + 2) / count - ((sums[..., 1] + 2) / count) ** 2
