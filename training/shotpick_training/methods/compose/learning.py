"""How the composing policy takes each step of the feedback recipe. Only its mixture is trained."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress

import safetensors.torch
import torch
from torch import Tensor

from shotpick.progress import Progress
from shotpick_training.errors import BudgetError
from shotpick_training.feedback.algorithm1 import Algorithm1
from shotpick_training.feedback.logged import LoggedRewards
from shotpick_training.feedback.losses import log_ratio
from shotpick_training.feedback.protocol import CHECKED_QUERIES, ModelFit, Trainable
from shotpick_training.feedback.stopping import stopping_loss
from shotpick_training.feedback.trajectories import (
    Collection,
    Reward,
    Shortlists,
    collect,
    prefixes,
)
from shotpick_training.llm.meter import Meter
from shotpick_training.methods.compose.policy import ComposingPolicy, Mixture
from shotpick_training.methods.compose.reward_model import UnitRewards
from shotpick_training.methods.compose.rollouts import ShortlistedQueries
from shotpick_training.scoring.scorer import TrialResult
from shotpick_training.settings import TrainSettings

_EPISODES_PER_ROUND = 40  # What a round over all steps counts as, in `simulated_episodes`.
_SIMULATED_QUERIES, _TRIED, _SIMULATION_NOISE = 400, 20, 2.0
_STEPS, _RATE = 40, 0.25
_PULL = 3e-4  # Towards the first weights, so that a few queries cannot lead them far.
_PREFIX_WEIGHT = 0.2
_REAL_RATE = 0.03
_BETA = 0.1  # Rewards of one query's rollouts differ by about this much.
_EXPLORED_AT_ONCE, _EXPLORATION_NOISE = 8, 1.5
_EOS_CHANCE = 0.4
_STOP_STEPS, _STOP_RATE = 150, 0.1


class MixtureLearner(Algorithm1):
    def __init__(
        self, mixture: Mixture, listed: ShortlistedQueries, settings: TrainSettings
    ) -> None:
        self.mixture, self._listed = copy.deepcopy(mixture), listed
        optimizer = torch.optim.Adam(self.mixture.parameters(), _REAL_RATE)
        super().__init__(optimizer, log_ratio, settings, _BETA)

    def _generate(self, queries: Tensor, reward: Reward) -> Collection:
        listed, rollouts = self._listed, self._settings.rollouts
        picks = listed.roll(self.mixture, queries.repeat_interleave(rollouts)).picks
        picks = picks.view(len(queries), rollouts, -1)
        ends = torch.rand(picks.shape, device=picks.device) < _EOS_CHANCE
        ends[:, :, -1] = True
        places = torch.arange(listed.blocked.shape[1], device=picks.device).repeat(len(queries), 1)
        return collect(Shortlists(queries, places, listed.blocked[queries]), picks, ends, reward)

    def _log_pi(self, batch: Collection) -> Tensor:
        queries = batch.queries.repeat_interleave(batch.picks.shape[1])
        rollouts = self._listed.roll(self.mixture, queries, picks=batch.picks.flatten(0, 1))
        return rollouts.log_pi(self.mixture).view(len(batch), -1)


class Composing(Trainable[Mixture]):
    """Its queries are places in `listed.rows`, and its picks are places in their shortlists."""

    losses = ("log-ratio",)

    def __init__(
        self,
        listed: ShortlistedQueries,
        weights: bytes,
        settings: TrainSettings,
        progress: Progress,
    ) -> None:
        """Start from another policy's `weights`, or else fit them to a model of a usual LLM."""
        self._listed, self._settings, self._progress = listed, settings, progress
        self.pool, self.model, self.start = listed.pool, UnitRewards(listed), listed.policy.mixture
        if weights:
            self.start.inherit(safetensors.torch.load(weights))
        else:
            self.start = self._fitted(self.start, "Fitting the starting weights")

    def policy(self, part: Mixture) -> ComposingPolicy:
        policy = copy.deepcopy(self._listed.policy)
        policy.mixture = part
        return policy

    def in_pool(self, queries: Tensor, sequences: Tensor) -> tuple[Tensor, Tensor]:
        return self._listed.rows[queries], self._listed.pool_rows(queries, sequences)

    def simulate(self, start: Mixture, loss: str, model: Reward) -> Mixture:
        """Compare sequences of one length, so the charge for length is left to the stop gate."""
        return self._fitted(start, "Training on the reward model")

    def _fitted(self, start: Mixture, name: str) -> Mixture:
        """Learn the picks on the reward model as it stands, one step's weights at a time."""
        mixture, shots = copy.deepcopy(start), self._listed.pool.shots
        rounds = math.ceil(self._settings.simulated_episodes / _EPISODES_PER_ROUND)
        with self._progress.stage(name, rounds * shots) as advance:
            for step in [*range(shots)] * rounds:
                self._improve(mixture, step)
                advance(1)
        return mixture

    def _improve(self, mixture: Mixture, step: int) -> None:
        """Simulated rewards are free, so try many picks at this step and weigh them all."""
        queries = self.real_queries(_SIMULATED_QUERIES)
        path = self._listed.roll(mixture, queries, noise=0)
        criteria, situation, blocked = (
            part[:, step] for part in (path.criteria, path.situations, path.blocked)
        )

        def scores() -> Tensor:
            return (criteria @ mixture.weights(situation)[..., None])[..., 0].masked_fill(
                blocked, -1e9
            )

        noise = _SIMULATION_NOISE * torch.empty_like(criteria[..., 0]).exponential_().log()
        tried = (scores().detach() - noise).topk(min(_TRIED, blocked.shape[1])).indices
        rewards = torch.stack([self._swapped(queries, path.picks, step, new) for new in tried.T], 1)
        gains = rewards - rewards.mean(1, keepdim=True)
        gains /= gains.std().nan_to_num().clamp_min(1e-3)
        usual = Mixture(self._listed.pool.shots).by_step.detach().to(gains.device)
        optimizer = torch.optim.Adam([mixture.by_step], _RATE)
        for _ in range(_STEPS):
            expected = (scores().gather(1, tried).softmax(1) * gains).sum(1).mean()
            optimizer.zero_grad()
            (_PULL * (mixture.by_step - usual)[step].square().sum() - expected).backward()
            optimizer.step()

    def _swapped(self, queries: Tensor, picks: Tensor, step: int, new: Tensor) -> Tensor:
        """Return the value of picking `new` at this step. Some of it is that of stopping there."""
        picks = torch.where(picks == new[:, None], picks[:, step, None], picks)
        picks[:, step] = new
        value = self.model.forward(queries, picks)
        return value + _PREFIX_WEIGHT * self.model.forward(queries, picks[:, : step + 1])

    def explore(self, meter: Meter, share: float, reward: Reward) -> None:
        """Try one rollout a query, cut at random: new answers teach more than new prompts."""
        left, shots = int(share * (meter.max_calls - meter.used.calls)), self.pool.shots
        with suppress(BudgetError):
            while (count := min(max(left, 0), _EXPLORED_AT_ONCE)) and meter.spent_share < share:
                queries = self.real_queries(count)
                picks = self._listed.roll(self.start, queries, noise=_EXPLORATION_NOISE).picks
                lengths = torch.randint(1, shots + 2, (count, 1), device=picks.device)
                cut = torch.arange(shots, device=picks.device) >= lengths
                reward(queries, picks.masked_fill(cut, -1))
                left -= count

    def observe(self, queries: Tensor, sequences: Tensor, results: Sequence[TrialResult]) -> None:
        self.model.observe(queries, sequences, results)

    def observe_logged(self, log: LoggedRewards) -> None:
        """Keep those logged selections that this policy could have made too."""
        known, queries = (log.queries[:, None] == self._listed.rows).max(1)
        found, places = (log.sequences[..., None] == self._listed.shortlists[queries][:, None]).max(
            2
        )
        if (usable := known & (found | (log.sequences < 0)).all(1)).any():
            results = [
                TrialResult(reward, reward, 0, None) for reward in log.rewards[usable].tolist()
            ]
            self.observe(queries[usable], places.masked_fill(~found, -1)[usable], results)

    def fit_reward_model(self) -> ModelFit | None:
        return self.model.fit()

    def learner(self, start: Mixture, loss: str, *, replay: bool) -> tuple[MixtureLearner, Mixture]:
        """Explored rollouts have no rivals for the same query, so there is nothing to replay."""
        learner = MixtureLearner(start, self._listed, self._settings)
        return learner, learner.mixture

    def fit_stop_gates(self, parts: Sequence[Mixture], model: Reward) -> None:
        shots, queries = self.pool.shots, self.real_queries(2 * CHECKED_QUERIES)
        for mixture in parts:
            path = self._listed.roll(mixture, queries, noise=0)
            rewards = model(queries.repeat_interleave(shots), prefixes(path.picks).flatten(0, 1))
            with torch.no_grad():
                mixture.stop[1:] = 0
            optimizer = torch.optim.Adam([mixture.stop], _STOP_RATE)
            for _ in range(_STOP_STEPS * (shots > 1)):
                optimizer.zero_grad()
                stops = mixture.stop_logit(path.situations[:, 1:])
                stopping_loss(stops, rewards.view(-1, shots)).backward()
                optimizer.step()

    def real_queries(self, count: int) -> Tensor:
        """Draw half from the practice rows, which come first, and half from all."""
        rows = self._listed.rows
        ends = (len(self.pool.rows.practice), count // 2), (len(rows), count - count // 2)
        return torch.cat([torch.randint(end, (size,)) for end, size in ends]).to(rows.device)
