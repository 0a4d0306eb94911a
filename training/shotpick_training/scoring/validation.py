"""Validation: the real LLM compares finished candidates on the same unseen rows."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from scipy import stats

from shotpick_training.errors import BudgetError
from shotpick_training.scoring.paired import PairedTest, paired_test
from shotpick_training.scoring.scorer import Scorer, Trial, TrialResult

_ROWS_AT_ONCE = 16
_CLEARLY = 0.005  # A p-value. It is strict, since it is looked at again after every few rows.


@dataclass(frozen=True)
class CandidateScore:
    score: float
    mean_shots: float
    mean_prompt_tokens: float
    rows: int | None = None
    """How many it was scored on. One that fell clearly behind has fewer than the others."""


@dataclass(frozen=True)
class Validated:
    winner: str
    rows: int
    standings: dict[str, CandidateScore]
    against_knn: PairedTest | None = None


def compare(
    scorer: Scorer,
    candidates: Mapping[str, Sequence[Trial]],
    *,
    prefer_short: bool = False,
    chosen: str | None = None,
) -> Validated:
    """Race the candidates over as many rows as the budget allows, or until one is left.

    A row on which all that still run show the same examples decides nothing, and is passed over.
    A `chosen` candidate runs to the end, and wins whatever it scores.
    """
    outcomes: dict[str, dict[int, TrialResult]] = {name: {} for name in candidates}
    sign, meter = -1 if scorer.task.metric.lower_is_better else 1, scorer.meter
    running, waiting = [*candidates], [*range(len(next(iter(candidates.values()))))]
    at_once = _ROWS_AT_ONCE

    def differ(row: int) -> bool:
        return len({(*(e.content_hash for e in candidates[name][row][1]),) for name in running}) > 1

    def scores(name: str, rows: Iterable[int]) -> list[float]:
        return [sign * outcomes[name][row].score for row in rows]

    waiting = [*filter(differ, waiting)] or waiting[:at_once]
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
        ahead = _not_behind({name: scores(name, outcomes[name]) for name in running})
        running = [name for name in running if name in ahead or name == chosen]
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
    tokens = {name: standings[name].mean_prompt_tokens for name in running}
    finished = {name: scores(name, outcomes[name]) for name in running}
    winner = chosen or choose(finished, tokens, float(prefer_short))
    shared = outcomes.get("knn")
    against = paired_test(scores(winner, shared), scores("knn", shared)) if shared else None
    return Validated(winner, len(outcomes[winner]), standings, against)


def _not_behind(scores: Mapping[str, Sequence[float]]) -> list[str]:
    best = max(scores.values(), key=sum)
    return [name for name, own in scores.items() if paired_test(best, own).p > _CLEARLY]


def choose(
    scores: Mapping[str, Sequence[float]], tokens: Mapping[str, float], errors: float = 1.0
) -> str:
    """Name the shortest prompt within `errors` paired standard errors of the best score."""
    best = max(scores, key=lambda name: sum(scores[name]))

    def tied(name: str) -> bool:
        gaps = [a - b for a, b in zip(scores[best], scores[name], strict=True)]
        error = stats.sem(gaps) if len(gaps) > 1 else 0
        return bool(statistics.fmean(gaps) <= errors * error + 1e-9)

    return min(filter(tied, scores), key=lambda name: (tokens[name], -sum(scores[name])))
