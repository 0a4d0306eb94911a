"""Validation: the real LLM compares finished candidates on the same unseen rows."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from shotpick.values import as_text
from shotpick_training.errors import BudgetError
from shotpick_training.scoring.evidence import Gap, estimate, in_turns
from shotpick_training.scoring.paired import PairedTest, paired_test
from shotpick_training.scoring.scorer import Scorer, Trial, TrialResult

_ROWS_AT_ONCE = 8
_CLEARLY = 2.8  # Standard errors. It is strict, since it is looked at again after every few rows.
_TIE = 0.005


@dataclass(frozen=True)
class CandidateScore:
    """How one candidate did on the rows that it was scored on."""

    score: float
    mean_shots: float
    mean_prompt_tokens: float
    rows: int | None = None
    """How many it was scored on. One that fell clearly behind has fewer than the others."""


@dataclass(frozen=True)
class Validated:
    """The winner of validation, and how each candidate did."""

    winner: str
    rows: int
    standings: dict[str, CandidateScore]
    against_knn: PairedTest | None = None


def compare(
    scorer: Scorer,
    candidates: Mapping[str, Sequence[Trial]],
    *,
    expected: Mapping[str, float] | None = None,
    prefer_short: bool = False,
    chosen: str | None = None,
) -> Validated:
    """Race the candidates over as many rows as the budget allows, or until one is left.

    Calls go mostly to rows on which the candidates show different answers, and none to a row on
    which they show the same examples. What they find is weighed with the `expected` rewards.
    A `chosen` candidate runs to the end, and wins whatever it scores.
    """
    outcomes: dict[str, dict[int, TrialResult]] = {name: {} for name in candidates}
    sign, meter = -1 if scorer.task.metric.lower_is_better else 1, scorer.meter
    scale = scorer.task.span if scorer.task.metric.lower_is_better else 1.0
    running, at_once = [*candidates], _ROWS_AT_ONCE
    every = range(len(candidates[running[0]]))

    def differ(row: int) -> bool:
        return len({(*(e.content_hash for e in candidates[name][row][1]),) for name in running}) > 1

    def is_contested(row: int) -> bool:
        shown = (candidates[name][row][1] for name in candidates)
        return len({frozenset(as_text(e.output) for e in own) for own in shown}) > 1

    def scores(name: str, rows: Iterable[int]) -> list[float]:
        return [sign * outcomes[name][row].score for row in rows]

    def behind() -> dict[str, Gap]:
        """Estimate how far each running candidate is behind the best."""

        def gap(one: str, other: str) -> Gap:
            rows = outcomes[other]
            pairs = zip(rows, scores(one, rows), scores(other, rows), strict=True)
            known = expected and {one, other} <= expected.keys()
            prior = expected[one] - expected[other] if expected and known else None
            return estimate(
                {row: (a - b) / scale for row, a, b in pairs}, groups, len(every), prior
            )

        best = max(running, key=lambda name: sum(gap(name, other).mean for other in running))
        return {name: gap(best, name) for name in running}

    differing = [*filter(differ, every)]
    groups = [[row for row in differing if is_contested(row) == wanted] for wanted in (True, False)]
    waiting = in_turns(*groups) or [*every[:at_once]]
    while at_once and waiting and len(running) > 1:
        rows = waiting[:at_once]
        try:
            found = scorer([candidates[name][row] for row in rows for name in running])
        except BudgetError:
            at_once //= 2
            continue
        for i, row in enumerate(rows):
            own = found[i * len(running) : (i + 1) * len(running)]
            for name, result in zip(running, own, strict=True):
                outcomes[name] |= {} if any(one.skipped for one in own) else {row: result}
        # The reward model alone drops nobody who is doing well on these rows.
        totals = {name: sum(scores(name, outcomes[name])) for name in running}
        most = max(totals.values())
        running = [
            name
            for name, gap in behind().items()
            if gap.mean <= _CLEARLY * gap.error or totals[name] == most or name == chosen
        ]
        waiting = [*filter(differ, waiting[at_once:])]
    if not outcomes[running[0]]:
        raise BudgetError(
            f"after {meter.used.calls} calls and {meter.used.tokens:,} tokens, nothing is left to "
            "compare the policy with kNN; raise --budget, --budget-tokens or --budget-usd"
        )
    standings = {
        name: CandidateScore(
            statistics.fmean(outcome.score for outcome in found.values()),
            statistics.fmean(len(candidates[name][row][1]) for row in found),
            statistics.fmean(outcome.prompt_tokens for outcome in found.values()),
            len(found),
        )
        for name, found in outcomes.items()
    }
    tied = [n for n, gap in behind().items() if gap.mean <= max(_TIE, prefer_short * gap.error)]
    winner = chosen or min(tied, key=lambda name: standings[name].mean_prompt_tokens)
    shared = outcomes.get("knn")
    against = paired_test(scores(winner, shared), scores("knn", shared)) if shared else None
    return Validated(winner, len(outcomes[winner]), standings, against)
