"""AutoSelect's Algorithm 1: one training episode after another, with a replay buffer."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from shotpick_training.feedback.losses import Loss
from shotpick_training.feedback.trajectories import Collection, Reward
from shotpick_training.settings import TrainSettings

_MAX_GRADIENT_NORM = 1.0


class Algorithm1(ABC):
    """Learns from sampled sequences and a replay buffer, as AutoSelect's Algorithm 1 does."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, loss: Loss, settings: TrainSettings, beta: float
    ) -> None:
        """Set up the learner.

        `beta` is the method's own temperature, which `settings.beta` overrides.
        """
        self._beta = settings.beta or beta
        self._optimizer, self._loss, self._settings = optimizer, loss, settings
        self._buffer: Collection | None = None
        self.losses: list[float] = []
        """Of each episode's fresh trajectories."""

    @abstractmethod
    def _generate(self, queries: Tensor, reward: Reward) -> Collection:
        """Sample sequences for these queries and reward them, as AutoSelect's Algorithm 2 does."""

    @abstractmethod
    def _log_pi(self, batch: Collection) -> Tensor:
        """Compute each trajectory's log-probability, as (queries, K * T)."""

    def episode(self, queries: Tensor, reward: Reward) -> None:
        fresh = self._generate(queries, reward)  # lines 3 to 7
        replayed = self._sample()  # line 9
        with torch.no_grad():  # line 2: pi_old is the policy as the episode began
            log_pi_old = self._log_pi(replayed) if replayed else None
        self.losses.append(self._train(fresh))  # line 8
        if replayed:
            self._train(replayed, log_pi_old)  # line 10
        self.remember(fresh)  # line 11

    def replay(self) -> None:
        """Make one update from the buffer alone."""
        if replayed := self._sample():
            self._train(replayed)

    def remember(self, trajectories: Collection) -> None:
        """Add to the replay buffer, first in, first out."""
        parts = [trajectories] if self._buffer is None else [self._buffer, trajectories]
        self._buffer = Collection.joined(parts)[-self._settings.replay_capacity :]

    def _sample(self) -> Collection | None:
        if self._buffer is None:
            return None
        order = torch.randperm(len(self._buffer), device=self._buffer.queries.device)
        return self._buffer[order[: self._settings.replay_batch]]

    def _train(self, batch: Collection, log_pi_old: Tensor | None = None) -> float:
        log_pi = self._log_pi(batch)
        loss = self._loss(
            log_pi,
            log_pi.detach() if log_pi_old is None else log_pi_old,
            batch.rewards.flatten(1),
            batch.members.flatten(1),
            self._beta,
        )
        self._optimizer.zero_grad()
        loss.backward()
        trained = [p for group in self._optimizer.param_groups for p in group["params"]]
        torch.nn.utils.clip_grad_norm_(trained, _MAX_GRADIENT_NORM)
        self._optimizer.step()
        return loss.item()
