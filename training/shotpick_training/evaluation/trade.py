"""What each score costs in tokens: the policy and kNN at several lengths."""

from collections.abc import Sequence
from statistics import fmean

from shotpick import Example
from shotpick_training.errors import BudgetError, LLMError
from shotpick_training.evaluation.results import Length, Trade
from shotpick_training.evaluation.setup import Setup, picks
from shotpick_training.scoring.scorer import Scorer

_SHOTS = (1, 2, 4, 8, 16)


def lengths(setup: Setup) -> list[int]:
    return sorted({*_SHOTS, setup.shots})


def measure_trade(setup: Setup, test: Sequence[Example], scorer: Scorer) -> Trade:
    """Score the policy and kNN at each length. The policy may still stop sooner."""
    trade = Trade()
    with setup.progress.stage("Other lengths", len(lengths(setup))) as advance:
        for shots in lengths(setup):
            try:
                for points, selector in ((trade.policy, setup.selector), (trade.knn, setup.knn)):
                    trials = [(query, picks(selector, query, shots)) for query in test]
                    found = scorer(trials)
                    points.append(
                        Length(
                            max_shots=shots,
                            score=fmean(one.score for one in found),
                            mean_prompt_tokens=fmean(one.prompt_tokens for one in found),
                            scores=[one.score for one in found],
                        )
                    )
            except (BudgetError, LLMError) as error:
                trade.cut_short = f"The lengths end before {shots} shots: {error}."
                break
            advance(1)
    return trade
