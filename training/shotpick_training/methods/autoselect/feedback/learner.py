"""Algorithm 1 for the default policy."""

import torch
from torch import Tensor

from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.methods.algorithm1 import Algorithm1
from shotpick_training.methods.autoselect.feedback.trajectories import generate_trajectories, unroll
from shotpick_training.methods.autoselect.policy import AutoSelectPolicy
from shotpick_training.methods.losses import Loss
from shotpick_training.methods.trajectories import Collection, Reward, Shortlists
from shotpick_training.settings import TrainSettings

# A handful of numbers for each step can move fast; the rest could fit noise.
_RATES = {"step_mix": 0.04, "step_stop": 0.05, "step_shift": 0.003, "shift.weight": 0.0005}
_USUAL_RATE = 0.002


class Learner(Algorithm1):
    """Trains a policy's steering and stop gate in place. Its aim, and so the keys, stay fixed."""

    def __init__(
        self,
        policy: AutoSelectPolicy,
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
        super().__init__(torch.optim.Adam(groups, fused=True), loss, settings)

    def _generate(self, queries: Tensor, reward: Reward) -> Collection:
        rollouts = self._settings.rollouts
        return generate_trajectories(self.policy, self._training_pool, queries, rollouts, reward)

    def _log_pi(self, batch: Collection) -> Tensor:
        lists = Shortlists(batch.queries, batch.rows, batch.blocked)
        _, log_pi, _ = unroll(
            self.policy, self._training_pool, lists, batch.picks.shape[1], batch.picks
        )
        return log_pi.flatten(1)
