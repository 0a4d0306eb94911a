"""Learning the mixture: on a reward model, and by Algorithms 1 and 2 on real rewards."""

import copy
import math
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from shotpick.progress import Progress
from shotpick_training.errors import BudgetError
from shotpick_training.methods.algorithm1 import Algorithm1
from shotpick_training.methods.autoselect.composing.drill import Drill
from shotpick_training.methods.autoselect.composing.policy import Mixture
from shotpick_training.methods.autoselect.composing.reward_model import UnitRewards
from shotpick_training.methods.autoselect.feedback.stopping import stopping_loss
from shotpick_training.methods.autoselect.logged import LoggedRewards
from shotpick_training.methods.losses import log_ratio
from shotpick_training.methods.trajectories import Collection, Reward, Shortlists, collect, prefixes
from shotpick_training.scoring.scorer import Outcome, Scorer
from shotpick_training.settings import TrainSettings

_EPISODES_PER_ROUND = 40  # What a round over all steps counts as, in `simulated_episodes`.
_SIMULATED_QUERIES, _TRIED, _SIMULATION_NOISE = 400, 20, 2.0
_STEPS, _RATE = 40, 0.25
_PULL = 3e-4  # Towards the first weights, so that a few queries cannot lead them far.
_PREFIX_WEIGHT = 0.2
_REAL_RATE = 0.03
_BETA = 0.1  # Rewards of one query's rollouts differ by about this much.
_EXPLORED_AT_ONCE, _EXPLORATION_NOISE = 8, 1.5
_QUERIES_PER_REAL_EPISODE = 2
_SMALL_ERROR = 0.1
_EOS_CHANCE = 0.4
_CHECK_QUERIES = 600
_STOP_STEPS, _STOP_RATE = 150, 0.1


class MixtureLearner(Algorithm1):
    def __init__(self, mixture: Mixture, drill: Drill, settings: TrainSettings) -> None:
        self.mixture, self._drill = copy.deepcopy(mixture), drill
        optimizer = torch.optim.Adam(self.mixture.parameters(), _REAL_RATE)
        super().__init__(optimizer, log_ratio, replace(settings, beta=_BETA))

    def _generate(self, queries: Tensor, reward: Reward) -> Collection:
        drill, rollouts = self._drill, self._settings.rollouts
        picks = drill.roll(self.mixture, queries.repeat_interleave(rollouts)).picks
        picks = picks.view(len(queries), rollouts, -1)
        ends = torch.rand(picks.shape, device=picks.device) < _EOS_CHANCE
        ends[:, :, -1] = True
        places = torch.arange(drill.blocked.shape[1], device=picks.device).repeat(len(queries), 1)
        return collect(Shortlists(queries, places, drill.blocked[queries]), picks, ends, reward)

    def _log_pi(self, batch: Collection) -> Tensor:
        queries = batch.queries.repeat_interleave(batch.picks.shape[1])
        rollouts = self._drill.roll(self.mixture, queries, picks=batch.picks.flatten(0, 1))
        return rollouts.log_pi(self.mixture).view(len(batch), -1)


class MixtureFeedback:
    def __init__(
        self, drill: Drill, practice: int, settings: TrainSettings, progress: Progress
    ) -> None:
        """The first `practice` queries are like those of serving; the rest are the pool's own."""
        self._drill, self._settings, self._progress = drill, settings, progress
        self._practice, self.model = practice, UnitRewards(drill)

    def simulate(self, start: Mixture, name: str) -> Mixture:
        """Learn the picks on the reward model as it stands, one step's weights at a time."""
        mixture, shots = copy.deepcopy(start), self._drill.pool.shots
        rounds = math.ceil(self._settings.simulated_episodes / _EPISODES_PER_ROUND)
        with self._progress.stage(name, rounds * shots) as advance:
            for step in [*range(shots)] * rounds:
                self._improve(mixture, step)
                advance(1)
        return mixture

    def _improve(self, mixture: Mixture, step: int) -> None:
        """Simulated rewards are free, so try many picks at this step and weigh them all."""
        queries = self._queries(_SIMULATED_QUERIES)
        path = self._drill.roll(mixture, queries, noise=0)
        merits, moment, blocked = (
            part[:, step] for part in (path.merits, path.moments, path.blocked)
        )

        def scores() -> Tensor:
            return (merits @ mixture.weights(moment)[..., None])[..., 0].masked_fill(blocked, -1e9)

        noise = _SIMULATION_NOISE * torch.empty_like(merits[..., 0]).exponential_().log()
        tried = (scores().detach() - noise).topk(min(_TRIED, blocked.shape[1])).indices
        rewards = torch.stack([self._swapped(queries, path.picks, step, new) for new in tried.T], 1)
        gains = rewards - rewards.mean(1, keepdim=True)
        gains /= gains.std().nan_to_num().clamp_min(1e-3)
        usual = Mixture(self._drill.pool.shots).by_step.detach().to(gains.device)
        optimizer = torch.optim.Adam([mixture.by_step], _RATE)
        for _ in range(_STEPS):
            expected = (scores().gather(1, tried).softmax(1) * gains).sum(1).mean()
            optimizer.zero_grad()
            (_PULL * (mixture.by_step - usual)[step].square().sum() - expected).backward()
            optimizer.step()

    def _swapped(self, queries: Tensor, picks: Tensor, step: int, new: Tensor) -> Tensor:
        """The value of picking `new` at this step. Some of it is that of stopping there."""
        picks = torch.where(picks == new[:, None], picks[:, step, None], picks)
        picks[:, step] = new
        value = self.model.forward(queries, picks)
        return value + _PREFIX_WEIGHT * self.model.forward(queries, picks[:, : step + 1])

    def learn(self, warm: Mixture, scorer: Scorer) -> tuple[Mixture, str, float]:
        """Spends what the scorer's meter allows. Returns the mixture, how, and the model's fit."""
        settings, meter = self._settings, scorer.meter
        share = settings.explore_share / (1 - settings.validation_share)
        first = meter.share(share)
        self._explore(warm, replace(scorer, meter=first))
        correlation = self.model.fit()
        self._progress.note(f"Reward model: correlation {correlation:.2f} on held-back calls")
        # Where nearly every reward is the same, even a good model correlates with none.
        if correlation < settings.trust and self.model.error > _SMALL_ERROR:
            return self._real_episodes(warm, scorer), "log-ratio on real rewards", correlation
        # Real episodes go where the new mixture goes, so the refitted model sees its mistakes.
        mixture = self._real_episodes(self.simulate(warm, "Reward model, first round"), scorer)
        correlation = self.model.fit()
        mixture = self.simulate(mixture, "Reward model, second round")
        self._fit_stopping(mixture, self.model)
        return mixture, "log-ratio, two rounds", correlation

    def learn_from_log(self, warm: Mixture, log: LoggedRewards) -> tuple[Mixture, str, float]:
        """From the logged selections that this policy could have made too."""
        drill = self._drill
        known, queries = (log.queries[:, None] == drill.rows).max(1)
        listed, places = (log.sequences[..., None] == drill.shortlists[queries][:, None]).max(2)
        usable = known & (listed | (log.sequences < 0)).all(1)
        if usable.any():
            outcomes = [Outcome(reward, reward, 0, None) for reward in log.rewards[usable].tolist()]
            self.model.observe(queries[usable], places.masked_fill(~listed, -1)[usable], outcomes)
        if (correlation := self.model.fit()) < self._settings.trust:
            return warm, "", correlation
        mixture = self.simulate(warm, "Reward model, on logged rewards")
        self._fit_stopping(mixture, log.within_reach(self.model))
        return mixture, "reward model on logged rewards", correlation

    def _real_episodes(self, start: Mixture, scorer: Scorer) -> Mixture:
        learner, meter = MixtureLearner(start, self._drill, self._settings), scorer.meter
        with suppress(BudgetError):
            # Repeated calls are free, so on a tiny pool the budget alone might never end this.
            for _ in range(int(meter.max_calls - meter.used.calls) // _QUERIES_PER_REAL_EPISODE):
                learner.episode(self._queries(_QUERIES_PER_REAL_EPISODE), self._asking(scorer))
        return learner.mixture

    def _explore(self, mixture: Mixture, scorer: Scorer) -> None:
        """One rollout a query, cut at a random length: new answers teach more than new prompts."""
        left, shots = int(scorer.meter.max_calls - scorer.meter.used.calls), self._drill.pool.shots
        with suppress(BudgetError):
            while count := min(max(left, 0), _EXPLORED_AT_ONCE):
                queries = self._queries(count)
                picks = self._drill.roll(mixture, queries, noise=_EXPLORATION_NOISE).picks
                lengths = torch.randint(1, shots + 2, (count, 1), device=picks.device)
                cut = torch.arange(shots, device=picks.device) >= lengths
                self._asking(scorer)(queries, picks.masked_fill(cut, -1))
                left -= count

    def _asking(self, scorer: Scorer) -> Reward:
        def reward(queries: Tensor, sequences: Tensor) -> Tensor:
            drill = self._drill
            rows = drill.pool_rows(queries, sequences)
            outcomes = scorer(drill.pool.trials(drill.rows[queries], rows))
            answered = torch.tensor([not outcome.skipped for outcome in outcomes])
            if answered.any():
                self.model.observe(
                    queries[answered], sequences[answered], [o for o in outcomes if not o.skipped]
                )
            found = torch.tensor([outcome.reward for outcome in outcomes], device=queries.device)
            return found - self._charge(queries, sequences)

        return reward

    def _charge(self, queries: Tensor, sequences: Tensor) -> Tensor:
        rows = self._drill.pool_rows(queries, sequences)
        return self._settings.token_cost * self._drill.pool.length(rows)

    def _fit_stopping(self, mixture: Mixture, reward: Reward) -> None:
        shots, queries = self._drill.pool.shots, self._queries(_CHECK_QUERIES)
        path = self._drill.roll(mixture, queries, noise=0)
        asked = queries.repeat_interleave(shots), prefixes(path.picks).flatten(0, 1)
        rewards = (reward(*asked) - self._charge(*asked)).view(-1, shots)
        with torch.no_grad():
            mixture.stop[1:] = 0
        optimizer = torch.optim.Adam([mixture.stop], _STOP_RATE)
        for _ in range(_STOP_STEPS * (shots > 1)):
            optimizer.zero_grad()
            stopping_loss(mixture.stop_logit(path.moments[:, 1:]), rewards).backward()
            optimizer.step()

    def _queries(self, count: int) -> Tensor:
        """Half from the practice rows, and half from all."""
        ends = (self._practice, count // 2), (len(self._drill.rows), count - count // 2)
        return torch.cat([torch.randint(end, (size,)) for end, size in ends]).to(
            self._drill.rows.device
        )
