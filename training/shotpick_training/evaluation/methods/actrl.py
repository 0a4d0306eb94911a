"""ActRL (Zhang et al., 2022): one fixed sequence, built by a Q-network that is trained offline."""

import math
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor, nn

from shotpick import Example
from shotpick_training.evaluation.methods.base import Static, entropy

_USUAL_CALLS = 4000
_WIDTH, _STEPS, _RATE = 16, 300, 0.02
_CONSERVATISM = 0.05  # The weight of the CQL term, which holds down actions that were never tried.


class _Step(NamedTuple):
    actions: Tensor
    """Each candidate's features, and last those of stopping."""
    taken: int
    reward: float
    following: Tensor | None


class ActRl(Static):
    """Learns one sequence of examples by offline Q-learning.

    An action is known by the step and by the LLM's prediction for it, given the prompt so far.

    Its reward is the change in validation accuracy. Stopping is an action, with no reward.
    """

    kinds = ("label",)
    needs_probabilities = True

    def plan(self, budget: int | None) -> None:
        budget, shots = _USUAL_CALLS if budget is None else budget, self.setup.shots
        size = max(1, math.isqrt(budget // shots) * 4 // 5)
        self._width = max(1, min(size, len(self.setup.pool) - shots))
        self._rows = self.setup.labelled(size)
        episode = shots * (self._width + len(self._rows))
        fixed = len(self._rows) + shots * self._width  # The empty prompt, and the last episode.
        self._episodes = max(0, (budget - fixed) // episode)
        self.upfront_calls = fixed + self._episodes * episode

    def configure(self) -> None:
        empty = self._accuracy([])
        steps = [step for n in range(self._episodes) for step in self._at_random(str(n), empty)]
        network = self._trained(steps)
        self.shown = []
        while len(self.shown) < min(self.setup.shots, len(self.setup.pool)):
            candidates, actions = self._actions(self.shown, "last")
            allowed = actions if self.shown else actions[:-1]
            if (best := int(network(allowed).argmax())) == len(candidates):
                return
            self.shown.append(candidates[best])

    def _at_random(self, episode: str, accuracy: float) -> list[_Step]:
        shown, rng = list[Example](), self.setup.rng("actrl", episode)
        steps: list[_Step] = []
        while len(shown) < min(self.setup.shots, len(self.setup.pool)):
            candidates, actions = self._actions(shown, episode)
            shown.append(candidates[taken := rng.randrange(len(candidates))])
            before, accuracy = accuracy, self._accuracy(shown)
            if steps:
                steps[-1] = steps[-1]._replace(following=actions)
            steps += [
                _Step(actions, len(candidates), 0.0, None),  # Known without trying it.
                _Step(actions, taken, accuracy - before, None),
            ]
        return steps

    def _actions(self, shown: list[Example], episode: str) -> tuple[list[Example], Tensor]:
        drawn = self.setup.sample(self._width + len(shown), "actrl", episode, str(len(shown)))
        candidates = [example for example in drawn if example not in shown][: self._width]
        outcomes = self.ask((candidate, shown) for candidate in candidates)
        none = (0.0,) * len(self.setup.task.labels)
        chances = [outcome.probabilities or none for outcome in outcomes]
        rows = [[0.0, entropy(found), *found] for found in chances]
        rows.append([1.0] + [0.0] * (len(rows[0]) - 1))
        step = [float(len(shown) == n) for n in range(self.setup.shots)]
        return candidates, torch.tensor([[*step, *row] for row in rows])

    def _accuracy(self, shown: list[Example]) -> float:
        return fmean(outcome.score for outcome in self.ask((row, shown) for row in self._rows))

    def _trained(self, steps: list[_Step]) -> nn.Module:
        with torch.random.fork_rng([]):
            torch.manual_seed(self.setup.seed)
            network = nn.Sequential(nn.LazyLinear(_WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))
            width = self.setup.shots + 2 + len(self.setup.task.labels)
            network(steps[0].actions if steps else torch.zeros(width))
        optimizer = torch.optim.Adam(network.parameters(), _RATE)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, _STEPS)

        def loss(step: _Step) -> Tensor:
            values: Tensor = network(step.actions)[:, 0]
            later = 0 if step.following is None else network(step.following).max().detach()
            error = (values[step.taken] - step.reward - later).square()
            return error + _CONSERVATISM * (values.logsumexp(0) - values[step.taken])

        rng = self.setup.rng("actrl", "batches")
        for _ in range(_STEPS if steps else 0):
            optimizer.zero_grad()
            torch.stack([loss(step) for step in rng.choices(steps, k=16)]).mean().backward()
            optimizer.step()
            schedule.step()
        return network
