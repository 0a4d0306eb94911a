"""How a shortlisting policy takes each step of the feedback recipe. Only its mixture is trained."""

import copy
import math
import random
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

import torch
from torch import Tensor

from shotpick.progress import Progress
from shotpick_training.errors import BudgetError
from shotpick_training.feedback.algorithm1 import Algorithm1
from shotpick_training.feedback.losses import log_ratio
from shotpick_training.feedback.protocol import Trainable
from shotpick_training.feedback.rollouts import ShortlistedQueries
from shotpick_training.feedback.stopping import stopping_loss
from shotpick_training.feedback.trajectories import (
    Collection,
    Reward,
    Shortlists,
    collect,
    prefixes,
)
from shotpick_training.llm.meter import Meter
from shotpick_training.policies.shortlisting import USUAL_SHOTS, Mixture, ShortlistingModule
from shotpick_training.settings import TrainSettings

_EPISODES_PER_ROUND = 40  # What a round over all steps counts as, in `simulated_episodes`.
_SIMULATED_QUERIES, _TRIED, _SIMULATION_NOISE = 300, 16, 2.0
_STEPS, _RATE = 40, 0.25
_PULL = 3e-4  # Towards the first weights, so that a few queries cannot lead them far.
_STOP_PULL, _CONTENT_PULL = 2e-6, 3.0
_PREFIX_WEIGHT = 0.2
_REAL_RATE = 0.03
_BETA = 0.1  # Rewards of one query's rollouts differ by about this much.
_EXPLORED_AT_ONCE, _EXPLORATION_NOISE = 4, 1.5
_EOS_RANGE = (0.3, 0.7)  # However sure the stop gate is, keep trying both of its choices.
_STOP_STEPS, _STOP_RATE = 150, 0.1


class MixtureLearner(Algorithm1):
    """Teaches a mixture from real rewards."""

    def __init__(
        self, mixture: Mixture, listed: ShortlistedQueries, settings: TrainSettings
    ) -> None:
        self.mixture, self._listed = copy.deepcopy(mixture), listed
        optimizer = torch.optim.Adam(self.mixture.parameters(), _REAL_RATE)
        super().__init__(optimizer, log_ratio, settings, _BETA)

    @torch.no_grad()
    def _generate(self, queries: Tensor, reward: Reward) -> Collection:
        """Algorithm 2: where EOS is drawn, keep the prefix and go on, to one step past the gate."""
        listed, shape = self._listed, (len(queries), self._settings.rollouts, -1)
        path = listed.roll(self.mixture, queries.repeat_interleave(shape[1]), noise=1.0)
        chances = torch.nn.functional.pad(path.stops(self.mixture).sigmoid(), (0, 1), value=1.0)
        last = (path.served(self.mixture) >= 0).sum(1, keepdim=True).clamp_max(chances.shape[1] - 1)
        steps = torch.arange(chances.shape[1], device=last.device)
        drawn = torch.rand_like(chances) < chances.clamp(*_EOS_RANGE)
        ends = (drawn & (steps < last)) | (steps == last)
        return collect(_lists(listed, queries), path.picks.view(shape), ends.view(shape), reward)

    def _log_pi(self, batch: Collection) -> Tensor:
        queries = batch.queries.repeat_interleave(batch.picks.shape[1])
        log_pi = self._listed.log_pi(self.mixture, queries, batch.picks.flatten(0, 1))
        return log_pi.view(len(batch), -1)


class MixtureTraining(Trainable[Mixture]):
    """Trains the weights of a shortlisting policy's steps.

    Its queries are places in `listed.rows`, and its picks are places in their shortlists.
    """

    tries = 1
    """How many prompts exploration tries for one query."""

    def __init__(
        self,
        listed: ShortlistedQueries,
        inherited: Mapping[str, Tensor],
        settings: TrainSettings,
        progress: Progress,
        *,
        same_keys: bool = False,
    ) -> None:
        """Start as suits a capable reader, or from the `inherited` weights of another policy."""
        self.listed, self._settings, self._progress = listed, settings, progress
        self.pool, self._habits = listed.pool, listed.policy.habits(settings.token_cost)
        self.start = first = next(iter(self._habits.values()))
        if "mixture.weights" in inherited:
            self.start = copy.deepcopy(first).inherit(
                inherited["mixture.weights"], same_keys=same_keys
            )
            self._habits["inherited"] = self.start
        elif inherited:  # A policy of bundle format 1 or 2 had no mixture, and bet on one guess.
            self.start = self._habits.get("guess", first)
        self._explored: list[Collection] = []
        self._random = random.Random(settings.seed)

    def policy(self, part: Mixture) -> ShortlistingModule:
        policy = copy.deepcopy(self.listed.policy)
        policy.mixture = part
        return policy

    def in_pool(self, queries: Tensor, sequences: Tensor) -> tuple[Tensor, Tensor]:
        picks = self.listed.pool_rows(queries, sequences)
        padding = (0, self.pool.shots - picks.shape[1])
        return self.listed.rows[queries], torch.nn.functional.pad(picks, padding, value=-1)

    def explore(self, meter: Meter, share: float, reward: Reward) -> None:
        """Try each habit with some noise, cut at a random length. Long prompts are seldom tried."""
        left, steps = int(share * (meter.max_calls - meter.used.calls)), self.start.steps
        habits = [*self._habits.values()]
        odds = torch.tensor([1.0 if n < USUAL_SHOTS else 0.15 for n in range(steps)])
        with suppress(BudgetError):
            while (count := min(left // self.tries, _EXPLORED_AT_ONCE)) > 0:
                if meter.spent_share >= share:
                    return
                queries = self.real_queries(count)
                tried = self._random.choices(habits, k=self.tries)
                rolled = [self.listed.roll(one, queries, _EXPLORATION_NOISE).picks for one in tried]
                picks = torch.stack(rolled, 1)
                lengths = odds.multinomial(count * self.tries, True).view(count, self.tries, 1)
                ends = (torch.arange(steps) == lengths).to(picks.device)
                self._explored.append(collect(_lists(self.listed, queries), picks, ends, reward))
                left -= count * self.tries

    def starts(self) -> dict[str, Mixture]:
        return copy.deepcopy(self._habits)

    def like_knn(self) -> Mixture:
        return copy.deepcopy(self.start).set([{"nearness": 6.0}])

    def simulate(self, start: Mixture, model: Reward) -> Mixture:
        """Learn the picks on the reward model, one step's weights at a time."""
        mixture = copy.deepcopy(start)
        rounds = math.ceil(self._settings.simulated_episodes / _EPISODES_PER_ROUND)
        with self._progress.stage("Training on the reward model", rounds * start.steps) as advance:
            for _ in range(rounds):
                for step in range(start.steps):
                    self._improve(mixture, start, step, model)
                    advance(1)
                self.fit_stop_gate(mixture, model)
        return mixture

    def _improve(self, mixture: Mixture, start: Mixture, step: int, model: Reward) -> None:
        """Improve one step's weights, by trying many picks there on the reward model."""
        queries = self.real_queries(_SIMULATED_QUERIES)
        path = self.listed.roll(mixture, queries)
        lengths = (path.served(mixture) >= 0).sum(1, keepdim=True)
        if step > int(lengths.max()):
            return
        picks = path.picks.masked_fill(
            torch.arange(mixture.steps, device=lengths.device) >= lengths.clamp_min(step + 1), -1
        )
        criteria, blocked, _ = next(islice(self.listed.walk(mixture, queries), step, None))
        weights = mixture.weights[step, :, 0].detach().clone().requires_grad_()
        noise = _SIMULATION_NOISE * torch.empty_like(criteria[..., 0]).exponential_().log()
        scores = (criteria @ weights.detach() - noise).masked_fill(blocked, -1e9)
        tried = scores.topk(min(_TRIED, blocked.shape[1])).indices
        rewards = torch.stack([_swapped(model, queries, picks, step, new) for new in tried.T], 1)
        gains = rewards - rewards.mean(1, keepdim=True)
        gains /= gains.std().nan_to_num().clamp_min(self._settings.token_cost + 1e-3)
        each = torch.arange(len(queries), device=tried.device)[:, None]
        criteria, blocked = criteria[each, tried], blocked[each, tried]
        usual, pull = start.weights[step, :, 0].detach(), _PULL * _pulls(mixture)
        optimizer = torch.optim.Adam([weights], _RATE)
        for _ in range(_STEPS):
            chances = (criteria @ weights).masked_fill(blocked, -1e9).softmax(1)
            optimizer.zero_grad()
            ((pull * (weights - usual).square()).sum() - (chances * gains).sum(1).mean()).backward()
            optimizer.step()
        with torch.no_grad():
            mixture.weights[step, :, 0] = weights

    def learner(self, start: Mixture, *, replay: bool) -> tuple[MixtureLearner, Mixture]:
        """Set up real episodes on a copy of `start`. Explored prompts with rivals are replayed."""
        learner = MixtureLearner(start, self.listed, self._settings)
        for collection in self._explored if replay and self.tries > 1 else ():
            learner.remember(collection)
            for _ in range(len(collection)):
                learner.replay()
        return learner, learner.mixture

    def fit_stop_gate(self, part: Mixture, model: Reward) -> None:
        """Value every prefix of the picks that serving makes, and fit the gate to that exactly."""
        queries, steps = self._checked, part.steps
        if steps == 1:
            return
        path = self.listed.roll(part, queries)
        rewards = model(queries.repeat_interleave(steps), prefixes(path.picks).flatten(0, 1))
        weights = torch.zeros_like(part.weights[1:, :, 1], requires_grad=True)
        # A chance matters from a hundredth on, so each criterion is fitted at its own scale.
        # Each is centred too, or the fit swings about. The first is "always", and takes the rest.
        spread, centre = path.criteria[:, 1:].std(0).nan_to_num(), path.criteria[:, 1:].mean(0)
        centre[:, 0] = 0
        scale = torch.where(part.is_content | (spread < 1e-3), 1, 1 / spread)
        criteria = (path.criteria[:, 1:] - centre) * scale
        optimizer = torch.optim.Adam([weights], _STOP_RATE)
        for _ in range(_STOP_STEPS):
            optimizer.zero_grad()
            loss = stopping_loss((criteria * weights).sum(2), rewards.view(-1, steps))
            (loss + _STOP_PULL * (_pulls(part) * weights.square()).sum()).backward()
            optimizer.step()
        with torch.no_grad():
            part.weights[1:, :, 1] = weights * scale
            part.weights[1:, 0, 1] -= (weights * scale * centre).sum(1)

    @torch.no_grad()
    def value(self, part: Mixture, model: Reward) -> float:
        return float(
            model(self._checked, self.listed.roll(part, self._checked).served(part)).mean()
        )

    @property
    def _checked(self) -> Tensor:
        return torch.arange(len(self.listed.rows), device=self.listed.rows.device)

    def real_queries(self, count: int) -> Tensor:
        """Draw half from the practice rows, which come first, and half from all."""
        rows = self.listed.rows
        ends = (len(self.pool.rows.practice), count // 2), (len(rows), count - count // 2)
        return torch.cat([torch.randint(end, (size,)) for end, size in ends]).to(rows.device)


def _lists(listed: ShortlistedQueries, queries: Tensor) -> Shortlists:
    places = torch.arange(listed.blocked.shape[1], device=queries.device).repeat(len(queries), 1)
    return Shortlists(queries, places, listed.blocked[queries])


def _pulls(mixture: Mixture) -> Tensor:
    """Hold the many weights on an example's content back more than the few others."""
    return 1 + _CONTENT_PULL * mixture.is_content


@torch.no_grad()
def _swapped(model: Reward, queries: Tensor, picks: Tensor, step: int, new: Tensor) -> Tensor:
    """Return the value of picking `new` at this step. Some of it is that of stopping there."""
    picks = torch.where(picks == new[:, None], picks[:, step, None], picks)
    picks[:, step] = new
    return model(queries, picks) + _PREFIX_WEIGHT * model(queries, picks[:, : step + 1])
