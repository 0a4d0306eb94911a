"""From each method's answers to the figures of a report."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shotpick import Example
from shotpick.values import as_text
from shotpick_training.evaluation.intervals import interval, paired
from shotpick_training.evaluation.results import Contest, Diagnostics, MethodReport, Picked
from shotpick_training.scoring.metrics import Metric
from shotpick_training.scoring.scorer import TrialResult

_MOST_PICKED = 15


@dataclass(frozen=True)
class MethodRun:
    """One method over all test rows."""

    shown: list[list[Example]]
    outcomes: list[TrialResult]
    seconds: list[float]
    upfront_calls: int
    query_calls: int
    configured_with: str | None

    def only(self, rows: Sequence[int]) -> "MethodRun":
        return replace(
            self, shown=[self.shown[i] for i in rows], outcomes=[self.outcomes[i] for i in rows]
        )

    @property
    def scores(self) -> list[float]:
        return [outcome.score for outcome in self.outcomes]


def method_report(
    run: MethodRun, knn: MethodRun, metric: Metric, answering: str, diagnostics: Diagnostics
) -> MethodReport:
    calls = run.upfront_calls + run.query_calls
    difference, difference_interval = paired(run.scores, knn.scores)
    return MethodReport(
        **diagnostics.model_dump(),
        score=statistics.fmean(run.scores),
        ci95=interval(run.scores, binary=not metric.lower_is_better and {*run.scores} <= {0, 1}),
        difference_from_knn=difference,
        difference_ci95=difference_interval,
        llm_calls=calls,
        llm_calls_upfront=run.upfront_calls,
        llm_calls_per_query=run.query_calls / len(run.shown),
        configured_with=run.configured_with if calls else None,
        answering_llm_calls=calls if run.configured_with == answering else 0,
        mean_prompt_tokens=statistics.fmean(o.prompt_tokens for o in run.outcomes),
        mean_shots=statistics.fmean(map(len, run.shown)),
        shots=dict(sorted(Counter(map(len, run.shown)).items())),
        selection_ms=1000 * statistics.median(run.seconds),
        unparseable=sum(outcome.unparseable for outcome in run.outcomes),
        scores=run.scores,
    )


def most_picked(run: MethodRun) -> list[Picked]:
    examples = {example.id: example for shown in run.shown for example in shown}
    counts = Counter(example.id for shown in run.shown for example in shown)
    return [
        Picked(id=name, input=examples[name].input, output=examples[name].output, times=times)
        for name, times in counts.most_common(_MOST_PICKED)
    ]


def _asked(example: Example) -> str:
    """Write a row's question. Its id tells images apart, and the steps of a conversation."""
    if example.image or example.steps or example.history:
        return f"[{example.id}] {as_text(example.input)}"
    return as_text(example.input)


def contests(
    test: Sequence[Example], runs: Mapping[str, MethodRun], better: str, worse: str, metric: Metric
) -> list[Contest]:
    """Return the queries on which one method beat another, by the widest margin first."""
    sign = -1 if metric.lower_is_better else 1
    margins = [sign * (a - b) for a, b in zip(runs[better].scores, runs[worse].scores, strict=True)]
    rows = sorted((i for i, margin in enumerate(margins) if margin > 0), key=lambda i: -margins[i])
    return _listed(test, runs, rows, better, worse)


def both_wrong(
    test: Sequence[Example], runs: Mapping[str, MethodRun], rival: str, metric: Metric
) -> list[Contest]:
    """Return the queries on which the policy and its rival tied, short of the best score."""
    best = 0 if metric.lower_is_better else 1
    pairs = enumerate(zip(runs["policy"].scores, runs[rival].scores, strict=True))
    return _listed(test, runs, [i for i, (a, b) in pairs if a == b != best], "policy", rival)


def _listed(
    test: Sequence[Example], runs: Mapping[str, MethodRun], rows: list[int], *names: str
) -> list[Contest]:
    return [
        Contest(
            id=test[i].id,
            input=test[i].input if isinstance(test[i].input, dict) else _asked(test[i]),
            output=test[i].output,
            answers={name: runs[name].outcomes[i].answer for name in names},
            shown={
                name: [f"{_asked(e)} → {as_text(e.output)}" for e in runs[name].shown[i]]
                for name in names
            },
        )
        for i in rows
    ]
