"""`report.json`: what an evaluation found."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from shotpick_training.evaluation.verdict import Verdict

FORMAT = 1
RIGHT_SHARE = 0.95
"""How often predictions must be right, from a certified confidence on."""


class Diagnostics(BaseModel):
    """What a method's picks are like. Similarities are cosines on kNN's encoder."""

    query_similarity: float | None = None
    pairwise_similarity: float | None = None
    label_spread: float | None = None
    """Between two picks: the difference of their numbers, or how often their outputs differ."""


class MethodReport(Diagnostics):
    """One method's score and costs."""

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
    """An example, and how often the policy picked it."""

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
    """A method's score when it may show at most so many examples."""

    max_shots: int
    score: float
    mean_prompt_tokens: float
    scores: list[float] = []
    """For each test row, in order."""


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
    """What happens if sure predictions answer, and the LLM does the rest."""

    thresholds: list[Threshold]
    """From the highest, at which the LLM answers everything."""
    calibration_error: float
    certified: Threshold | None = None
    """The lowest threshold at which a 95% bound on the share that is right keeps `RIGHT_SHARE`."""


class Results(BaseModel):
    """Everything that an evaluation found."""

    model_config = ConfigDict(serialize_by_alias=True)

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

    gate: Verdict | None = Field(None, alias="verdict")
    """None if the policy was not among the methods."""

    @property
    def rival(self) -> str:
        return "kNN" if self.against == "knn" else self.against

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
