"""What a method provides so that the recipe can train it.

Here a *query* is a number that the method gives a row, and a *sequence* holds the method's numbers
for picks, in the order picked and padded with -1. `in_pool` translates both.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.feedback.logged import LoggedRewards
from shotpick_training.feedback.trajectories import Reward
from shotpick_training.llm.meter import Meter
from shotpick_training.policies.base import PolicyModule
from shotpick_training.scoring.scorer import TrialResult

Part = TypeVar("Part")
"""The part of a policy that feedback trains."""

_SMALL_ERROR, _SMALL_SPREAD = 0.1, 0.15


class ModelFit(NamedTuple):
    """A reward model, and how well it predicts the calls that were held back."""

    model: Reward
    correlation: float = 0.0
    error: float = 1.0
    """The mean absolute error."""
    spread: float = 1.0
    """The rewards' own mean distance from their mean."""

    @classmethod
    def checked(cls, model: Reward, predicted: Tensor, rewards: Tensor) -> "ModelFit":
        correlation = torch.corrcoef(torch.stack([predicted, rewards]))[0, 1].nan_to_num()
        error, spread = ((rewards - other).abs().mean() for other in (predicted, rewards.mean()))
        return cls(model, float(correlation), float(error), float(spread))

    def trusted(self, correlation: float) -> bool:
        """Tell whether to learn from it. Where rewards hardly vary, no model correlates."""
        steady = self.error <= _SMALL_ERROR and self.spread <= _SMALL_SPREAD
        return self.correlation >= correlation or (steady and correlation <= 1)


class Learner(Protocol):
    """Something that learns from one batch of queries at a time."""

    def episode(self, queries: Tensor, reward: Reward) -> None:
        """Pick for these queries, and learn from the rewards."""


class Trainable(ABC, Generic[Part]):
    """A method's policy before feedback, with the steps that only the method can take."""

    pool: TrainingPool
    start: Part
    start_name = "warm start"

    @abstractmethod
    def policy(self, part: Part) -> PolicyModule:
        """Return the whole policy with this part in it."""

    def in_pool(self, queries: Tensor, sequences: Tensor) -> tuple[Tensor, Tensor]:
        """Translate queries and sequences into the rows of `pool`."""
        return queries, sequences

    @abstractmethod
    def explore(self, meter: Meter, share: float, reward: Reward) -> None:
        """Try varied sequences, on this share of what the meter allows."""

    @abstractmethod
    def observe(self, queries: Tensor, sequences: Tensor, results: Sequence[TrialResult]) -> None:
        """Keep real rewards for `fit_reward_model`."""

    @abstractmethod
    def observe_logged(self, log: LoggedRewards) -> None:
        """Do as `observe` does, for the rewards that production gave."""

    @abstractmethod
    def fit_reward_model(self) -> ModelFit | None:
        """Fit a model to all that was observed. Return None if nothing was."""

    @abstractmethod
    def starts(self) -> dict[str, Part]:
        """Make the parts, by name, that learning could begin from. The reward model chooses."""

    def like_knn(self) -> Part | None:
        """Make a part that picks about as nearest neighbours do, if the method has one."""
        return None

    @abstractmethod
    def simulate(self, start: Part, model: Reward) -> Part:
        """Train a copy of `start` on the reward model, which is charged for length."""

    @abstractmethod
    def learner(self, start: Part, *, replay: bool) -> tuple[Learner, Part]:
        """Set up real episodes on a copy of `start`. With `replay`, it knows what was explored."""

    @abstractmethod
    def real_queries(self, count: int) -> Tensor:
        """Choose the queries of the next episode on real rewards."""

    @abstractmethod
    def fit_stop_gate(self, part: Part, model: Reward) -> None:
        """Fit its stop gate, in place, to the picks that it makes when served."""

    @abstractmethod
    def value(self, part: Part, model: Reward) -> float:
        """Return the mean modelled reward of what it serves for the practice rows."""
