"""Methods that build one fixed sequence, an example at a time."""

import math
import statistics
from abc import abstractmethod

from shotpick import Example
from shotpick_training.evaluation.methods.base import Static, entropy


class _Greedy(Static):
    """At each step, tries a fresh sample of the pool and keeps the best."""

    width: int

    def configure(self) -> None:
        self.shown = []
        for step in range(self.setup.shots):
            drawn = self.setup.sample(self.width + step, "greedy", str(step))
            if candidates := [e for e in drawn if e not in self.shown][: self.width]:
                merits = self.merits(candidates)
                self.shown.append(candidates[merits.index(max(merits))])

    @abstractmethod
    def merits(self, candidates: list[Example]) -> list[float]: ...


class MaxEntropy(_Greedy):
    """Adds the example whose own label the LLM is least sure of, given the examples so far."""

    kinds = ("label", "choice")
    needs_probabilities = True

    def plan(self, budget: int | None) -> None:
        width = 100 if budget is None else budget // self.setup.shots
        self.width = min(width, len(self.setup.pool))
        self.upfront_calls = self.setup.shots * self.width

    def merits(self, candidates: list[Example]) -> list[float]:
        outcomes = self.ask((candidate, self.shown) for candidate in candidates)
        return [entropy(outcome.probabilities) for outcome in outcomes]


class GreedyOracle(_Greedy):
    """Adds the example that gives the best score on validation rows."""

    def plan(self, budget: int | None) -> None:
        per_step = 20 * 30 if budget is None else budget // self.setup.shots
        self.width = max(1, min(math.isqrt(2 * per_step // 3), len(self.setup.pool)))
        self._rows = self.setup.labelled(per_step // self.width)
        self.upfront_calls = self.setup.shots * self.width * len(self._rows)

    def merits(self, candidates: list[Example]) -> list[float]:
        sign = -1 if self.setup.task.metric.lower_is_better else 1
        results = (self.ask((q, [*self.shown, e]) for q in self._rows) for e in candidates)
        return [sign * statistics.fmean(o.score for o in outcomes) for outcomes in results]
