"""How the aiming policy takes each step of the feedback recipe."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from shotpick.progress import Progress
from shotpick_training.data.rows import TrainingRows
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.errors import BudgetError
from shotpick_training.feedback.algorithm1 import Algorithm1
from shotpick_training.feedback.logged import LoggedRewards
from shotpick_training.feedback.losses import LOSSES, Loss
from shotpick_training.feedback.protocol import CHECKED_QUERIES, ModelFit, Trainable
from shotpick_training.feedback.trajectories import Collection, Reward, Shortlists
from shotpick_training.llm.meter import Meter
from shotpick_training.methods.aim.explore import explore
from shotpick_training.methods.aim.policy import AimingPolicy
from shotpick_training.methods.aim.preparing import Prepared
from shotpick_training.methods.aim.reward_model import RewardModel
from shotpick_training.methods.aim.rollouts import generate_trajectories, unroll
from shotpick_training.methods.aim.stopping import fit_stopping
from shotpick_training.policy import TorchPolicy
from shotpick_training.scoring.scorer import TrialResult
from shotpick_training.settings import TrainSettings

_BETA = 0.5
_EXPLORED_AT_ONCE = 12
# A handful of numbers for each step can move fast; the rest could fit noise.
_RATES = {"step_mix": 0.04, "step_stop": 0.05, "step_shift": 0.003, "shift.weight": 0.0005}
_USUAL_RATE = 0.002


class Learner(Algorithm1):
    """Trains a policy's steering and stop gate in place. Its aim, and so the keys, stay fixed."""

    def __init__(
        self,
        policy: AimingPolicy,
        training_pool: TrainingPool,
        loss: Loss,
        settings: TrainSettings,
    ) -> None:
        self.policy, self._training_pool = policy, training_pool
        policy.aim.requires_grad_(False)
        groups = [
            {"params": [parameter], "lr": _RATES.get(name, _USUAL_RATE)}
            for name, parameter in policy.named_parameters()
            if parameter.requires_grad
        ]
        super().__init__(torch.optim.Adam(groups, fused=True), loss, settings, _BETA)

    def _generate(self, queries: Tensor, reward: Reward) -> Collection:
        rollouts = self._settings.rollouts
        return generate_trajectories(self.policy, self._training_pool, queries, rollouts, reward)

    def _log_pi(self, batch: Collection) -> Tensor:
        lists = Shortlists(batch.queries, batch.rows, batch.blocked)
        _, log_pi, _ = unroll(
            self.policy, self._training_pool, lists, batch.picks.shape[1], batch.picks
        )
        return log_pi.flatten(1)


class Aiming(Trainable[AimingPolicy]):
    """Its queries and picks are the rows of the training pool themselves."""

    losses = tuple(LOSSES)

    def __init__(
        self, prepared: Prepared, rows: TrainingRows, settings: TrainSettings, progress: Progress
    ) -> None:
        self.start, self._settings, self._progress = prepared.policy, settings, progress
        vectors = prepared.vectors.vectors
        self.pool = TrainingPool(rows, vectors, TorchPolicy(self.start), settings.max_shots)
        self._seen: list[tuple[Tensor, Tensor, Tensor]] = []
        self._explored: list[Collection] = []
        self._stream = self._query_stream()

    def policy(self, part: AimingPolicy) -> AimingPolicy:
        return part

    def explore(self, meter: Meter, share: float, reward: Reward) -> None:
        rollouts = self._settings.rollouts
        left = int(share * (meter.max_calls - meter.used.calls)) // (rollouts + 1)
        with suppress(BudgetError):
            while left > 0 and meter.spent_share < share:
                queries = self.real_queries(min(left, _EXPLORED_AT_ONCE))
                self._explored.append(explore(self.start, self.pool, queries, rollouts, reward))
                left -= len(queries)

    def observe(self, queries: Tensor, sequences: Tensor, results: Sequence[TrialResult]) -> None:
        rewards = torch.tensor([result.reward for result in results], device=queries.device)
        self._seen.append((queries, sequences, rewards))

    def observe_logged(self, log: LoggedRewards) -> None:
        self._seen.append(log)

    def fit_reward_model(self) -> ModelFit | None:
        if not self._seen:
            return None
        return RewardModel(self.pool, *map(torch.cat, zip(*self._seen, strict=True))).checked()

    def simulate(self, start: AimingPolicy, loss: str, model: Reward) -> AimingPolicy:
        settings, (learner, policy) = self._settings, self.learner(start, loss, replay=False)
        name = f"Training on the reward model ({loss})"
        with self._progress.stage(name, settings.simulated_episodes) as advance:
            for _ in range(settings.simulated_episodes):
                queries = self._random_queries(settings.queries_per_episode)
                # A confident policy never samples what it has ruled out, so replay shows it that.
                varied = queries[:: settings.rollouts]
                learner.remember(explore(policy, self.pool, varied, settings.rollouts, model))
                learner.episode(queries, model)
                advance(1)
        return policy

    def learner(
        self, start: AimingPolicy, loss: str, *, replay: bool
    ) -> tuple[Learner, AimingPolicy]:
        learner = Learner(copy.deepcopy(start), self.pool, LOSSES[loss], self._settings)
        for collection in self._explored if replay else ():
            learner.remember(collection)
            for _ in range(len(collection)):
                learner.replay()
        return learner, learner.policy

    def real_queries(self, count: int) -> Tensor:
        chosen = [next(self._stream) for _ in range(count)]
        return torch.tensor(chosen, device=self.pool.rows.device)

    def fit_stop_gates(self, parts: Sequence[AimingPolicy], model: Reward) -> None:
        queries = self._random_queries(2 * CHECKED_QUERIES)
        for policy in parts:
            fit_stopping(policy, self.pool, queries, model)

    def _query_stream(self) -> Iterator[int]:
        """Yield practice rows first: the warm start has seen the pool, and is too sure there."""
        rows = self.pool.rows
        while True:
            yield from rows.practice.tolist()
            yield from torch.randperm(rows.size)[: 2 * len(rows.practice)].tolist()

    def _random_queries(self, count: int) -> Tensor:
        """Draw half from the practice rows, and half from the pool."""
        halves = [(self.pool.rows.practice, count // 2), (self.pool.rows.pool, count - count // 2)]
        return torch.cat([part[torch.randint(len(part), (size,))] for part, size in halves])
