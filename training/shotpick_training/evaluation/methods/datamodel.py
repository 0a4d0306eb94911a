"""DataModel (Chang and Jia, 2023): learn from random prompts which examples help."""

import math
from collections import Counter

import numpy as np

from shotpick import Example
from shotpick.values import as_text
from shotpick_training.evaluation.methods.base import Static
from shotpick_training.evaluation.methods.ordering import MDL_CANDIDATES, PerQuery, sequences
from shotpick_training.evaluation.setup import usable

_USUAL_CALLS = 2000


class DataModel(Static):
    """Picks one sequence, of the examples that a linear model of the rewards ranks best.

    For each validation row, a linear model from (example, position) to the reward.

    Examples rank by their count of positive weights. The best are taken, balanced over labels.
    """

    def plan(self, budget: int | None) -> None:
        budget, setup = _USUAL_CALLS if budget is None else budget, self.setup
        self._rows = setup.labelled(max(1, math.isqrt(budget // 5)))
        count = budget // len(self._rows)
        # Few enough candidates that each is seen in about eight prompts.
        self._candidates = setup.sample(max(2 * setup.shots, count * setup.shots // 8), "datamodel")
        self._prompts = sequences(self._candidates, setup.shots, count, setup.rng("prompts"))
        self.upfront_calls = len(self._prompts) * len(self._rows)

    def configure(self) -> None:
        self.ranked = self._rank()
        seen: Counter[str] = Counter()
        turns = []
        for example in self.ranked:
            label = as_text(example.output) if self.setup.task.labels else ""
            turns.append(seen[label])
            seen[label] += 1
        balanced = np.argsort(turns, kind="stable")[: self.setup.shots]
        self.shown = [self.ranked[i] for i in balanced[::-1]]

    def _rank(self) -> list[Example]:
        candidates = self._candidates
        place = {example.id: i for i, example in enumerate(candidates)}
        design = np.zeros((len(self._prompts), len(candidates), self.setup.shots))
        for row, prompt in enumerate(self._prompts):
            design[row, [place[example.id] for example in prompt], range(len(prompt))] = 1
        rewards = np.array(
            [
                [o.reward for o in self.ask((q, prompt) for q in self._rows)]
                for prompt in self._prompts
            ]
        )
        x = design.reshape(len(design), -1)
        x -= x.mean(axis=0)
        ridge = x.T @ np.linalg.solve(x @ x.T + np.eye(len(x)), rewards - rewards.mean(axis=0))
        weights = ridge.reshape(len(candidates), -1)
        order = np.lexsort((-weights.sum(axis=1), -(weights > 1e-9).sum(axis=1)))
        return [candidates[i] for i in order]


class DataModelTopKMdl(PerQuery):
    """TopK+MDL within the better half of DataModel's candidates. Each gets half the budget."""

    prefers = -1

    def plan(self, budget: int | None) -> None:
        super().plan(None if budget is None else budget // 2)
        spent = self.calls_per_query * self.setup.query_count
        self._model = DataModel(self.setup, self.ask, None if budget is None else budget - spent)
        self.upfront_calls = self._model.upfront_calls

    def configure(self) -> None:
        self._model.configure()
        ranked = self._model.ranked
        self._kept = ranked[: max(self.setup.shots, len(ranked) // 2)]
        self._vectors = self.setup.vectors(self._kept)

    def candidates(self, query: Example) -> list[Example]:
        order = np.argsort(self._vectors @ self.setup.embed(query), kind="stable")
        nearest_last = usable(query, [self._kept[i] for i in order])
        return nearest_last[-max(MDL_CANDIDATES, self.setup.shots) :]
