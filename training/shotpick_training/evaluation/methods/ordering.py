"""Methods that try several sequences on the LLM and choose by entropy. None needs a label."""

import math
import random
import statistics
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

from shotpick import Example
from shotpick_training.evaluation.methods.base import Method, Static, entropy
from shotpick_training.evaluation.methods.retrieval import Random
from shotpick_training.evaluation.setup import picks, usable
from shotpick_training.scoring.scorer import TrialResult

MDL_CANDIDATES = 10


def sequences(
    candidates: Sequence[Example], shots: int, count: int, rng: random.Random
) -> list[list[Example]]:
    """Sample up to `count` distinct orders. The first is the last `shots` as they stand."""
    size = min(shots, len(candidates))
    places = range(len(candidates))
    found = dict.fromkeys([tuple(places[len(candidates) - size :])])
    while len(found) < min(count, math.perm(len(candidates), size)):
        found[tuple(rng.sample(places, size))] = None
    return [[candidates[i] for i in order] for order in found]


class _BestOrder(Static):
    """One random set, in the order that does best over some validation inputs."""

    kinds: ClassVar[tuple[str, ...]] = ("label",)

    def plan(self, budget: int | None) -> None:
        budget = 24 * 40 if budget is None else budget
        drawn = self.setup.sample(self.setup.shots, "static")
        count = min(24, math.isqrt(budget))
        self._orders = sequences(drawn, self.setup.shots, count, self.setup.rng("orders"))
        self._rows = self.setup.labelled(budget // len(self._orders))
        self.upfront_calls = len(self._orders) * len(self._rows)

    def configure(self) -> None:
        self.shown = max(
            self._orders, key=lambda order: self.merit(self.ask((q, order) for q in self._rows))
        )

    @abstractmethod
    def merit(self, outcomes: list[TrialResult]) -> float: ...


class GlobalE(_BestOrder):
    """Lu et al. (2022): the order whose predicted labels are the most evenly spread."""

    def merit(self, outcomes: list[TrialResult]) -> float:
        counts = Counter(outcome.answer for outcome in outcomes)
        return entropy(count / len(outcomes) for count in counts.values())


class LocalE(_BestOrder):
    """Lu et al. (2022): the order under which the LLM is least overconfident."""

    kinds = ("label", "choice")
    needs_probabilities = True

    def merit(self, outcomes: list[TrialResult]) -> float:
        return statistics.fmean(entropy(outcome.probabilities) for outcome in outcomes)


class PerQuery(Method):
    """For each query, the sequence of `candidates` with the highest or the lowest entropy."""

    kinds = ("label", "choice")
    needs_probabilities = True
    prefers: ClassVar[int]
    """1 for the highest entropy, -1 for the lowest."""

    def plan(self, budget: int | None) -> None:
        tries = 10 if budget is None else budget // self.setup.query_count
        self.calls_per_query = tries if tries > 1 else 0

    @abstractmethod
    def candidates(self, query: Example) -> list[Example]: ...

    def select(self, query: Example) -> list[Example]:
        rng = self.setup.rng("sequences", query.id)
        tried = sequences(self.candidates(query), self.setup.shots, self.calls_per_query, rng)
        if len(tried) == 1:
            return tried[0]
        outcomes = self.ask((query, shown) for shown in tried)
        merits = [self.prefers * entropy(outcome.probabilities) for outcome in outcomes]
        return tried[merits.index(max(merits))]


class ReOrdering(PerQuery):
    """The very examples that `random` shows, in the order with the highest entropy."""

    prefers = 1

    def candidates(self, query: Example) -> list[Example]:
        return Random(self.setup, self._ask).select(query)


class Mdl(PerQuery):
    """Wu et al. (2022): of sequences from ten random examples, the one with the shortest code."""

    prefers = -1

    def candidates(self, query: Example) -> list[Example]:
        return usable(query, self.setup.sample(max(MDL_CANDIDATES, self.setup.shots), "mdl"))


class TopKLocalE(PerQuery):
    """kNN's examples, in the order with the highest entropy."""

    prefers = 1

    def configure(self) -> None:
        self._knn = self.setup.knn

    def candidates(self, query: Example) -> list[Example]:
        return picks(self._knn, query, self.setup.shots)


class TopKMdl(TopKLocalE):
    """MDL over the ten nearest neighbours."""

    prefers = -1

    def candidates(self, query: Example) -> list[Example]:
        return picks(self._knn, query, max(MDL_CANDIDATES, self.setup.shots))
