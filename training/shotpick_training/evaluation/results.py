"""`report.json`: what an evaluation found."""

import math
from typing import Any

from pydantic import BaseModel

from shotpick_training.evaluation.intervals import paired
from shotpick_training.scoring.paired import paired_test

FORMAT = 1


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
