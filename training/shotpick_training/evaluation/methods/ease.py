"""EASE (Wu et al., 2024): one fixed sequence, found by a neural bandit over whole sequences."""

import math
from statistics import fmean

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from shotpick import Example
from shotpick.runtime.arrays import Floats
from shotpick_training.evaluation.methods.base import Static
from shotpick_training.evaluation.methods.ordering import sequences

_ROWS, _AT_RANDOM, _USUAL_TRIALS = 20, 40, 165
_DRAWN, _KEPT = 2000, 200
_WIDTH, _STEPS, _RATE = 100, 30, 0.01
_EXPLORATION = 0.1


class Ease(Static):
    """Finds one sequence of examples with a neural bandit.

    NeuralUCB on embedded sequences. Candidates are those nearest the validation rows.
    """

    needs_words = True

    def plan(self, budget: int | None) -> None:
        budget = _ROWS * _USUAL_TRIALS if budget is None else budget
        self._rows = self.setup.labelled(min(_ROWS, max(1, math.isqrt(budget // 5))))
        self._trials = budget // len(self._rows)
        self.upfront_calls = self._trials * len(self._rows)

    def configure(self) -> None:
        setup = self.setup
        drawn = sequences(setup.pool, setup.shots, _DRAWN, setup.rng("ease"))
        first = drawn[: min(_AT_RANDOM, math.ceil(self._trials / 3))]
        rows = np.array([setup.embed(row) for row in self._rows])
        rest = sorted(drawn[len(first) :], key=lambda one: transport(setup.vectors(one), rows))
        arms, model = first + rest[:_KEPT], setup.knn.model
        texts = ["".join(map(model.template.demonstration, arm)) for arm in arms]
        vectors = torch.from_numpy(model.encoder.encode(texts))
        vectors = (vectors - vectors.mean(0)) / vectors.std(0, correction=0).norm().clamp_min(1e-6)
        scores = {arm: self._score(arms[arm]) for arm in range(len(first))}
        with torch.random.fork_rng([]):
            torch.manual_seed(setup.seed)
            bandit = _NeuralUcb(vectors)
        while len(scores) < min(self._trials, len(arms)):
            arm = bandit.next_arm(scores)
            scores[arm] = self._score(arms[arm])
        self.shown = arms[max(scores, key=scores.__getitem__)]

    def _score(self, shown: list[Example]) -> float:
        outcomes = self.ask((row, shown) for row in self._rows)
        lower_is_better = self.setup.task.metric.lower_is_better
        return fmean(o.reward if lower_is_better else o.score for o in outcomes)


def transport(examples: Floats, rows: Floats) -> float:
    """Return the least mean cosine distance at which equal shares of `examples` cover `rows`."""
    size = math.lcm(len(examples), len(rows))
    costs = (1 - examples @ rows.T).repeat(size // len(examples), 0).repeat(size // len(rows), 1)
    return float(costs[linear_sum_assignment(costs)].mean())


class _NeuralUcb:
    """A small network that predicts a reward, and how unsure it is.

    Its uncertainty rests on the last layer's gradient, with a diagonal covariance.
    """

    def __init__(self, arms: Tensor) -> None:
        self._arms = arms
        self._network = nn.Sequential(
            nn.Linear(arms.shape[1], _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1)
        )
        self._optimizer = torch.optim.AdamW(self._network.parameters(), _RATE)

    def next_arm(self, scores: dict[int, float]) -> int:
        tried, wanted = list(scores), torch.tensor(list(scores.values()))
        for _ in range(_STEPS):
            self._optimizer.zero_grad()
            (self._network(self._arms[tried])[:, 0] - wanted).square().mean().backward()
            self._optimizer.step()
        with torch.no_grad():
            squares = self._network[:2](self._arms).square()
            doubt = (squares / (1 + squares[tried].sum(0))).sum(1).sqrt()
            bounds = self._network(self._arms)[:, 0] + _EXPLORATION * doubt
            bounds[tried] = -torch.inf
        return int(bounds.argmax())
