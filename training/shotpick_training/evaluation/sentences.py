"""Says in sentences what an evaluation found. Each claim rests on a test or a bound."""

import math
from collections.abc import Sequence

from shotpick.traffic.bounds import fewest_calls
from shotpick_training.evaluation.intervals import paired
from shotpick_training.evaluation.results import RIGHT_SHARE, Results
from shotpick_training.scoring.paired import PairedTest, paired_test


def verdict(found: Results) -> str:
    """Compare the policy with its rival."""
    if "policy" not in found.methods:
        return "The policy was not among the methods."
    policy, rival = found.methods["policy"], found.methods[found.against]
    share = policy.mean_prompt_tokens / (rival.mean_prompt_tokens or math.nan)
    return (
        f"The policy {_against(found, rival.scores).sentence(found.rival)}: {found.metric} "
        f"{policy.score:.3f} against {rival.score:.3f} ({_difference(found, rival.scores)})"
        + ("." if math.isnan(share) else f", with {share:.0%} of its prompt tokens.")
    )


def savings(found: Results) -> list[str]:
    """Say what the examples are worth, and what shorter prompts and predictions would save."""
    return [*filter(None, [_without_examples(found), _trade(found), _skipping(found)])]


def _without_examples(found: Results) -> str | None:
    """Say whether the examples are worth their tokens, against a prompt with none."""
    if found.llm == "none" or not {"policy", "zero-shot"} <= found.methods.keys():
        return None
    policy, none = found.methods["policy"], found.methods["zero-shot"]
    test, tokens = _against(found, none.scores), policy.mean_prompt_tokens - none.mean_prompt_tokens
    opening = (
        f"With no examples, the LLM scores {none.score:.3f}, and with the policy's "
        f"{policy.score:.3f} ({_difference(found, none.scores)})."
    )
    if test.significant and test.ahead:
        return opening
    return (
        f"{opening} These rows do not show that the examples are worth their "
        f"{_worth(found, tokens)}."
    )


def _trade(found: Results) -> str | None:
    """Say what the policy saves against the shortest kNN that it does not clearly beat."""
    lengths = [one for one in found.trade.knn if one.scores] if found.trade else []
    if not (lengths and "policy" in found.methods):
        return None
    tests = ((one, _against(found, one.scores)) for one in lengths)
    knn = next((one for one, test in tests if not (test.significant and test.ahead)), None)
    if knn is None:
        return f"The policy beats kNN at every length, up to {lengths[-1].max_shots} shots."
    saved = knn.mean_prompt_tokens - found.methods["policy"].mean_prompt_tokens
    return (
        f"The shortest kNN that the policy does not clearly beat has {knn.max_shots} "
        f"shot{'s' * (knn.max_shots > 1)}. Against that, the policy "
        f"{'saves' if saved >= 0 else 'adds'} {_worth(found, abs(saved))}."
    )


def _skipping(found: Results) -> str | None:
    """Name the confidence from which predictions can answer, or say why there is none."""
    if not found.cascade:
        return None
    promise = f"right at least {RIGHT_SHARE:.0%} of the time"
    if not (point := found.cascade.certified):
        if found.rows < (least := fewest_calls(RIGHT_SHARE)):
            return (
                f"There are too few rows to certify a confidence from which predictions are "
                f"{promise}. That takes at least {least}, and usually several hundred."
            )
        return f"These rows certify no confidence from which predictions are {promise}."
    said = (
        f"From a confidence of {point.confidence:g}, predictions are {promise} (a 95% bound). "
        f"{point.skipped:.0%} of queries can then skip the LLM"
    )
    if point.score is None:
        return f"{said}."
    return (
        f"{said}, which saves {_worth(found, point.tokens_saved or 0)}. The score is then "
        f"{point.score:.3f}, against {found.cascade.thresholds[0].score:.3f} for the LLM alone."
    )


def _against(found: Results, scores: Sequence[float]) -> PairedTest:
    sign, own = -1 if found.lower_is_better else 1, found.methods["policy"].scores
    return paired_test(*([sign * score for score in side] for side in (own, scores)))


def _difference(found: Results, scores: Sequence[float]) -> str:
    difference, (low, high) = paired(found.methods["policy"].scores, scores)
    return f"difference {difference:+.3f}, 95% interval {low:+.3f} to {high:+.3f}"


def _worth(found: Results, tokens: float) -> str:
    price = found.usd_per_million_tokens
    money = f" (${tokens * price / 1000:,.3f})" if price else ""
    return f"{1000 * tokens:,.0f} prompt tokens{money} for each thousand queries"
