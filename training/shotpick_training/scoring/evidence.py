"""Estimates how far one candidate is ahead of another, from few scored rows and a prior."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, pvariance
from typing import NamedTuple

_MODEL_ERROR = 0.07  # How far off a reward model's gap between two candidates usually is.
_CONTESTED_IN_TURN = 3


class Gap(NamedTuple):
    """An estimated difference between two mean scores, with its standard error."""

    mean: float
    error: float


def in_turns(contested: Sequence[int], alike: Sequence[int]) -> list[int]:
    """Order rows so that three contested ones are scored for each of the others."""
    places = {row: i / _CONTESTED_IN_TURN for i, row in enumerate(contested)}
    return sorted(
        places := places | {row: i for i, row in enumerate(alike)}, key=places.__getitem__
    )


def estimate(
    gaps: Mapping[int, float], groups: Sequence[Sequence[int]], rows: int, expected: float | None
) -> Gap:
    """Estimate the mean gap over all rows.

    Args:
        gaps: By row, for those that were scored. Scores run from 0 to 1.
        groups: The rows that were drawn from, in groups that were drawn at different rates.
        rows: How many there are in all. Outside the groups, the gap is 0.
        expected: The gap by the reward model, which has seen all earlier calls.
    """
    mean = variance = 0.0
    for group in filter(None, groups):
        seen, share = [gaps[row] for row in group if row in gaps], len(group) / rows
        mean += share * fmean(seen or [0])
        # A few rows may agree by chance, so the spread counts half a win and half a loss too.
        variance += share**2 * pvariance([*seen, 0.5, -0.5]) / max(1, len(seen))
    if expected is None:
        return Gap(mean, math.sqrt(variance))
    trust = variance / (variance + _MODEL_ERROR**2)
    return Gap(mean + trust * (expected - mean), math.sqrt(variance * (1 - trust)))
