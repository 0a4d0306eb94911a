"""Sets the aiming policy up for the feedback recipe."""

from collections.abc import Sequence

import torch
from torch import Tensor

from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.feedback.gaussian_process import RewardModel
from shotpick_training.feedback.logged import LoggedRewards
from shotpick_training.feedback.mixing import MixtureTraining
from shotpick_training.feedback.protocol import ModelFit
from shotpick_training.feedback.rollouts import ShortlistedQueries
from shotpick_training.methods.aim.policy import AimingPolicy
from shotpick_training.methods.aim.preparing import PreparedAim
from shotpick_training.methods.base import Run
from shotpick_training.policies.base import TorchPolicy
from shotpick_training.scoring.scorer import TrialResult

_WANTED_QUERIES = 600


def shortlisted(prepared: PreparedAim, run: Run) -> ShortlistedQueries:
    """Build the policy, and its queries: the practice rows, and pool rows where those are few."""
    rows, vectors, shots = run.rows, prepared.vectors.vectors, run.settings.shots
    labels = run.kind == "label"
    policy = AimingPolicy(prepared.aim, rows, vectors, shots, labels=labels).to(rows.device)
    pool = TrainingPool(rows, vectors, TorchPolicy(policy), shots)
    queries = torch.cat([rows.practice, rows.pool[: max(0, _WANTED_QUERIES - len(rows.practice))]])
    with torch.no_grad():
        read = policy.read(pool.queries[queries])
    return ShortlistedQueries(policy, pool, queries, *read, unseen=len(rows.practice))


class Aiming(MixtureTraining):
    """Trains the aiming policy from feedback.

    Its reward model reads rows of the pool, so it can learn from any logged prompt.
    """

    tries = 3
    _seen: tuple[tuple[Tensor, Tensor, Tensor], ...] = ()

    def observe(self, queries: Tensor, sequences: Tensor, results: Sequence[TrialResult]) -> None:
        rewards = torch.tensor([result.reward for result in results], device=queries.device)
        self._seen += ((*self.in_pool(queries, sequences), rewards),)

    def observe_logged(self, log: LoggedRewards) -> None:
        self._seen += (log,)

    def fit_reward_model(self) -> ModelFit | None:
        if not self._seen:
            return None
        fit = RewardModel(self.pool, *map(torch.cat, zip(*self._seen, strict=True))).checked()
        return fit._replace(model=lambda *asked: fit.model(*self.in_pool(*asked)))
