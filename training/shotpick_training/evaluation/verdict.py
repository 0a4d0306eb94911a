"""The verdict of an evaluation: how the policy did against its rival, and whether that passes."""

import math
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel

from shotpick_training.evaluation.intervals import paired
from shotpick_training.scoring.paired import FEWEST_DIFFERENCES, paired_test


class Verdict(BaseModel):
    """The policy against its rival, on the same rows."""

    against: str
    result: Literal["better", "worse", "cannot tell"]
    """By a two-sided paired test at 5%."""
    difference: float
    """The policy's mean score less the rival's."""
    ci95: tuple[float, float]
    won: int
    lost: int
    p: float
    margin: float
    passed: bool
    """Whether there are enough rows, and the policy's mean is not worse by over `margin`."""
    reason: str
    """Why it passed or failed, in a sentence."""

    @classmethod
    def of(
        cls,
        scores: Sequence[float],
        rival: Sequence[float],
        *,
        against: str,
        margin: float,
        lower_is_better: bool,
    ) -> Self:
        """Judge the policy's scores against the rival's."""
        sign = -1 if lower_is_better else 1
        test = paired_test(*([sign * score for score in own] for own in (scores, rival)))
        difference, ci95 = paired(scores, rival)
        loss, needed = -sign * difference, rows_needed(margin)
        if is_worse := loss > margin + 1e-9:
            reason = f"The policy is {loss:.3f} worse than {against}, and the margin is {margin:g}."
        elif len(scores) < needed:
            reason = (
                f"{len(scores)} rows are too few to show a loss of {margin:g}; that takes {needed}."
            )
        else:
            reason = f"The policy is not worse than {against} by more than {margin:g}."
        return cls(
            against=against,
            result=("better" if test.ahead else "worse") if test.significant else "cannot tell",
            difference=difference,
            ci95=ci95,
            won=test.won,
            lost=test.lost,
            p=test.p,
            margin=margin,
            passed=not is_worse and len(scores) >= needed,
            reason=reason,
        )


def rows_needed(margin: float) -> int:
    """Count the rows from which a loss as large as the margin is at least one wrong answer."""
    return max(FEWEST_DIFFERENCES, math.ceil(round(1 / margin, 6)) if margin else 0)
