"""`report.json`: what an evaluation found."""

import math
from itertools import takewhile
from typing import Any

from pydantic import BaseModel

from shotpick_training.evaluation.intervals import paired
from shotpick_training.scoring.paired import paired_test

FORMAT = 1
_USUALLY_SURE = 0.95


class Diagnostics(BaseModel):
    """Similarities are cosines on kNN's encoder."""

    query_similarity: float | None = None
    pairwise_similarity: float | None = None
    label_spread: float | None = None
    """Between two picks: the difference of their numbers, or how often their outputs differ."""


class MethodReport(Diagnostics):
    score: float
    ci95: tuple[float, float]
    difference_from_knn: float
    difference_ci95: tuple[float, float]
    llm_calls: int
    """All calls spent on configuration. Answering the test rows is not counted."""
    llm_calls_upfront: int
    llm_calls_per_query: float
    configured_with: str | None
    answering_llm_calls: int
    """The part of `llm_calls` that went to the LLM that answers: 0 if another one configured."""
    mean_prompt_tokens: float
    mean_shots: float
    shots: dict[int, int]
    """How many queries got each length."""
    selection_ms: float
    """The median. It includes a method's own LLM calls, which are quick when cached."""
    unparseable: int
    scores: list[float]
    """For each test row, in order."""


class Picked(BaseModel):
    id: str
    input: Any
    output: Any
    times: int


class Contest(BaseModel):
    """A query on which the policy and kNN scored differently."""

    id: str
    input: Any
    output: Any
    answers: dict[str, str | None]
    shown: dict[str, list[str]]


class Length(BaseModel):
    max_shots: int
    score: float
    mean_prompt_tokens: float


class Trade(BaseModel):
    """Score against tokens, as more shots are allowed."""

    policy: list[Length] = []
    knn: list[Length] = []
    cut_short: str | None = None


class Threshold(BaseModel):
    """What happens if predictions of at least this confidence answer."""

    confidence: float
    skipped: float
    """The share of queries that then need no LLM."""
    right: float | None
    """The share of those that is right."""
    score: float | None = None
    """Over all queries, with the LLM answering the rest."""
    tokens_saved: float | None = None
    """Prompt tokens, on average over all queries."""


class Cascade(BaseModel):
    thresholds: list[Threshold]
    """From the highest, at which the LLM answers everything."""
    calibration_error: float

    @property
    def lossless(self) -> Threshold | None:
        """The lowest threshold at which, and above which, the score is at least the LLM's own."""
        alone = self.thresholds[0].score
        if alone is None:
            return None
        return [*takewhile(lambda one: (one.score or 0) >= alone - 1e-9, self.thresholds)][-1]


class Results(BaseModel):
    format: int = FORMAT
    selector: str
    version: str
    llm: str
    task: str
    metric: str
    lower_is_better: bool
    rows: int
    max_shots: int
    seed: int
    budget: int | None
    methods: dict[str, MethodReport]
    most_picked: list[Picked]
    won: list[Contest]
    lost: list[Contest]
    notes: list[str]
    against: str = "knn"
    """The method that the verdict, `won` and `lost` compare the policy with."""
    both_wrong: list[Contest] = []
    trade: Trade | None = None
    cascade: Cascade | None = None
    usd_per_million_tokens: float | None = None
    """Of input."""

    def savings(self) -> list[str]:
        """Say what the policy's shorter prompts save, and what its predictions would."""
        return [*filter(None, [self._trade_sentence(), self._cascade_sentence()])]

    def _trade_sentence(self) -> str | None:
        if not (self.trade and self.trade.knn and "policy" in self.methods):
            return None
        policy, sign = self.methods["policy"], -1 if self.lower_is_better else 1
        matching = [one for one in self.trade.knn if sign * one.score >= sign * policy.score]
        knn = matching[0] if matching else max(self.trade.knn, key=lambda one: sign * one.score)
        how = "matches the policy" if matching else "never matches the policy, and comes nearest"
        saved = knn.mean_prompt_tokens - policy.mean_prompt_tokens
        return (
            f"kNN {how} at {knn.max_shots} shot{'s' * (knn.max_shots > 1)}. Against that, the "
            f"policy {'saves' if saved >= 0 else 'adds'} {self._worth(abs(saved))}."
        )

    def _cascade_sentence(self) -> str | None:
        if not self.cascade:
            return None
        error = f"The calibration error is {self.cascade.calibration_error:.3f}."
        if not (point := self.cascade.lossless):
            point = next(one for one in self.cascade.thresholds if one.confidence == _USUALLY_SURE)
            right = f", and {point.right:.1%} of those are right" if point.right is not None else ""
            share = f"{point.skipped:.0%} of queries have a confidence of {_USUALLY_SURE}"
            return f"{share} or more{right}. {error}"
        if not point.skipped:
            return f"On these rows, no prediction can replace the LLM without a loss. {error}"
        return (
            f"On these rows, nothing is lost if predictions answer from a confidence of "
            f"{point.confidence:g}: {point.skipped:.0%} of queries skip the LLM, which saves "
            f"{self._worth(point.tokens_saved or 0)}. {error}"
        )

    def _worth(self, tokens: float) -> str:
        price = self.usd_per_million_tokens
        money = f", or ${tokens * price / 1000:,.3f}," if price else ""
        return f"{1000 * tokens:,.0f} prompt tokens{money} for each thousand queries"

    @property
    def rival(self) -> str:
        return "kNN" if self.against == "knn" else self.against

    def verdict(self) -> str:
        """Compare the policy with its rival, in a sentence that rests on an exact paired test."""
        if "policy" not in self.methods:
            return "The policy was not among the methods."
        policy, rival = self.methods["policy"], self.methods[self.against]
        sign = -1 if self.lower_is_better else 1
        test = paired_test(*([sign * score for score in m.scores] for m in (policy, rival)))
        difference, (low, high) = paired(policy.scores, rival.scores)
        share = policy.mean_prompt_tokens / (rival.mean_prompt_tokens or math.nan)
        return (
            f"The policy {test.sentence(self.rival)}: {self.metric} {policy.score:.3f} against "
            f"{rival.score:.3f} (difference {difference:+.3f}, 95% interval {low:+.3f} to "
            f"{high:+.3f})"
            + ("." if math.isnan(share) else f", with {share:.0%} of its prompt tokens.")
        )

    def table(self) -> list[list[str]]:
        """Return a header and a row for each method, as text."""
        header = ["method", self.metric, "95% interval", "against kNN", "calls up front"]
        rows = [[*header, "per query", "tokens", "shots", "ms"]]
        for name, m in self.methods.items():
            low, high = m.difference_ci95
            against = f"{m.difference_from_knn:+.3f} ({low:+.3f}, {high:+.3f})"
            rows.append(
                [
                    name,
                    f"{m.score:.3f}",
                    f"{m.ci95[0]:.3f} to {m.ci95[1]:.3f}",
                    "" if name == "knn" else against,
                    f"{m.llm_calls_upfront:,}",
                    f"{m.llm_calls_per_query:.3g}",
                    f"{m.mean_prompt_tokens:.0f}",
                    f"{m.mean_shots:.1f}",
                    f"{m.selection_ms:.1f}",
                ]
            )
        return rows
