"""What a method's picks are like, after section D of the LSD paper."""

import statistics
from collections.abc import Sequence
from itertools import combinations

from shotpick import Example
from shotpick.values import as_number
from shotpick_training.evaluation.results import Diagnostics
from shotpick_training.evaluation.setup import Setup


def diagnose(setup: Setup, test: Sequence[Example], shown: Sequence[list[Example]]) -> Diagnostics:
    """Describe a method's picks.

    Each figure is a mean over the queries that have enough picks for it.
    """
    to_query, between, spread = [], [], []
    for query, examples in zip(test, shown, strict=True):
        if examples:
            vectors = setup.vectors(examples)
            to_query.append(float((vectors @ setup.embed(query)).mean()))
            if pairs := list(combinations(examples, 2)):
                between.append(statistics.fmean(a @ b for a, b in combinations(vectors, 2)))
                spread.append(statistics.fmean(_apart(setup.task.kind, *pair) for pair in pairs))
    return Diagnostics(
        query_similarity=_mean(to_query),
        pairwise_similarity=_mean(between),
        label_spread=_mean(spread),
    )


def _apart(kind: str, a: Example, b: Example) -> float:
    if kind == "number":
        return abs((as_number(a.output) or 0) - (as_number(b.output) or 0))
    return float(a.output != b.output)


def _mean(values: list[float]) -> float | None:
    return statistics.fmean(values) if values else None
