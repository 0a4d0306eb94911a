"""Validation: the real LLM compares finished candidates on the same unseen rows."""

import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from scipy import stats

from shotpick_training.errors import BudgetError
from shotpick_training.scoring.paired import PairedTest, paired_test
from shotpick_training.scoring.scorer import Scorer, Trial, TrialResult

_ROWS_AT_ONCE = 16


@dataclass(frozen=True)
class CandidateScore:
    score: float
    mean_shots: float
    mean_prompt_tokens: float


@dataclass(frozen=True)
class Validated:
    winner: str
    rows: int
    standings: dict[str, CandidateScore]
    against_knn: PairedTest | None = None


def compare(
    scorer: Scorer, candidates: Mapping[str, Sequence[Trial]], *, prefer_short: bool = False
) -> Validated:
    """Score as many rows as the budget allows, each for every candidate."""
    outcomes: dict[str, list[TrialResult]] = {name: [] for name in candidates}
    rows, total, meter = 0, len(next(iter(candidates.values()))), scorer.meter
    at_once = _ROWS_AT_ONCE
    while at_once and rows < total:
        size = min(at_once, total - rows)
        with suppress(BudgetError):
            found = scorer(
                [t for trials in candidates.values() for t in trials[rows : rows + size]]
            )
            for i, name in enumerate(candidates):
                outcomes[name] += found[i * size : (i + 1) * size]
            rows += size
            continue
        at_once //= 2
    kept = [
        row for row in range(rows) if not any(found[row].skipped for found in outcomes.values())
    ]
    outcomes = {name: [found[row] for row in kept] for name, found in outcomes.items()}
    if not kept:
        raise BudgetError(
            f"after {meter.used.calls} calls and {meter.used.tokens:,} tokens, nothing is left to "
            "compare the policy with kNN; raise --budget, --budget-tokens or --budget-usd"
        )
    standings = {
        name: CandidateScore(
            statistics.fmean(outcome.score for outcome in found),
            statistics.fmean(len(candidates[name][row][1]) for row in kept),
            statistics.fmean(outcome.prompt_tokens for outcome in found),
        )
        for name, found in outcomes.items()
    }
    sign = -1 if scorer.task.metric.lower_is_better else 1
    scores = {name: [sign * o.score for o in found] for name, found in outcomes.items()}
    tokens = {name: standing.mean_prompt_tokens for name, standing in standings.items()}
    winner = choose(scores, tokens, float(prefer_short))
    against = paired_test(scores[winner], scores["knn"]) if "knn" in scores else None
    return Validated(winner, len(kept), standings, against)


def choose(
    scores: Mapping[str, Sequence[float]], tokens: Mapping[str, float], errors: float = 1.0
) -> str:
    """Return the shortest prompt among those within `errors` paired standard errors of the best
    score.
    """
    best = max(scores, key=lambda name: sum(scores[name]))

    def tied(name: str) -> bool:
        gaps = [a - b for a, b in zip(scores[best], scores[name], strict=True)]
        error = stats.sem(gaps) if len(gaps) > 1 else 0
        return bool(statistics.fmean(gaps) <= errors * error + 1e-9)

    return min(filter(tied, scores), key=lambda name: (tokens[name], -sum(scores[name])))
