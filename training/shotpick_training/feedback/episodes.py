"""Algorithm 1: one training episode after another, with a replay buffer."""

import torch
from torch import Tensor

from shotpick_training.arena import Arena
from shotpick_training.feedback.losses import Loss
from shotpick_training.feedback.trajectories import (
    Collection,
    Reward,
    Shortlists,
    generate_trajectories,
    unroll,
)
from shotpick_training.policy import AutoSelectPolicy
from shotpick_training.settings import Settings


class Learner:
    """Trains a policy's steering and stop gate in place. Its aim, and so the keys, stay fixed."""

    def __init__(
        self, policy: AutoSelectPolicy, arena: Arena, loss: Loss, settings: Settings
    ) -> None:
        self.policy, self._arena, self._loss, self._settings = policy, arena, loss, settings
        self._buffer: Collection | None = None
        policy.aim.requires_grad_(False)
        # A handful of numbers for each step can move fast; the rest could fit noise.
        rates = {"step_mix": 0.04, "step_stop": 0.05, "step_shift": 0.003, "shift.weight": 0.0005}
        groups = [
            {"params": [parameter], "lr": rates.get(name, 0.002)}
            for name, parameter in policy.named_parameters()
            if parameter.requires_grad
        ]
        self._optimizer = torch.optim.Adam(groups, fused=True)

    def episode(self, queries: Tensor, reward: Reward) -> None:
        settings = self._settings
        trajectories = generate_trajectories(  # lines 2 to 7
            self.policy, self._arena, queries, settings.rollouts, reward
        )
        self._train(trajectories)  # line 8
        self.replay()  # lines 9 and 10
        self.remember(trajectories)  # line 11

    def replay(self) -> None:
        if self._buffer is not None:
            order = torch.randperm(len(self._buffer), device=self._buffer.queries.device)
            self._train(self._buffer[order[: self._settings.replay_batch]])

    def remember(self, trajectories: Collection) -> None:
        """First in, first out. Each entry keeps the pi_old that it was collected under."""
        parts = [trajectories] if self._buffer is None else [self._buffer, trajectories]
        self._buffer = Collection.joined(parts)[-self._settings.replay_capacity :]

    def _train(self, batch: Collection) -> None:
        lists = Shortlists(batch.queries, batch.rows, batch.blocked)
        _, log_pi, _ = unroll(self.policy, self._arena, lists, batch.picks.shape[1], batch.picks)
        parts = (log_pi, batch.log_pi_old, batch.rewards, batch.members)
        log_pi, log_pi_old, rewards, members = (part.flatten(1) for part in parts)
        loss = self._loss(log_pi, log_pi_old, rewards, members, self._settings.beta)
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), 1.0)
        self._optimizer.step()
