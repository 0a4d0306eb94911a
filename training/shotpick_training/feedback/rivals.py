"""Training a whole network on a reward that costs nothing, by trying rivals for each pick.

A rollout's reward says little about any one of its picks. Here each pick is swapped in turn for
other candidates, and AutoSelect's Eq. 11 teaches the network to rank them by their rewards.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from shotpick_training.feedback.losses import eq11
from shotpick_training.feedback.trajectories import Reward
from shotpick_training.runtime.hardware import has_fast_bfloat16

_LIKELY, _ANY = 12, 20
"""How many rivals a pick has: the network's own favourites, and others at random."""
_WARM_UP = 20


class RivalLearner(ABC):
    """Teaches a network to rank each pick against the rivals that could take its place."""

    first_step = 0
    """The picks before this one are not the network's to make."""

    def __init__(self, network: nn.Module, rate: float, beta: float, updates: int) -> None:
        """Set up the learner. Its rate rises to `rate`, and falls to nothing over the `updates`."""
        self._parameters, self._beta = [*network.parameters()], beta
        self._optimizer = torch.optim.AdamW(self._parameters, rate, fused=True)
        self._schedule = torch.optim.lr_scheduler.LambdaLR(
            self._optimizer, lambda done: min((done + 1) / _WARM_UP, 1 - done / (updates + 1))
        )

    @abstractmethod
    def roll(self, queries: Tensor) -> Tensor:
        """Pick a sequence of full length for each query."""

    @abstractmethod
    def _scores(self, queries: Tensor, picks: Tensor) -> Tensor:
        """Score the options at each step from `first_step` on, as (queries, steps, options).

        Options are the pool's rows, and then any EOS. Forbidden ones get minus infinity.
        """

    @property
    @abstractmethod
    def _pool_size(self) -> int: ...

    def episode(self, queries: Tensor, reward: Reward) -> None:
        with torch.no_grad():
            picks = self.roll(queries)
        scores = self._scores(queries, picks)
        rivals = _rivals(scores.detach())
        scores = scores.gather(2, rivals)
        options = rivals.masked_fill(rivals == self._pool_size, -1)
        sequences = swapped(picks, options, self.first_step)
        asked, allowed = queries[:, None, None].expand(options.shape), scores.isfinite()
        rewards = torch.zeros_like(scores)
        with torch.no_grad():
            rewards[allowed] = reward(asked[allowed], sequences[allowed])
        scores, rewards, allowed = (part.flatten(0, 1) for part in (scores, rewards, allowed))
        self._optimizer.zero_grad()
        eq11(scores, torch.zeros_like(scores), rewards, allowed, self._beta).backward()
        nn.utils.clip_grad_norm_(self._parameters, 1.0)
        self._optimizer.step()
        self._schedule.step()


def halved(device: torch.device) -> torch.autocast:
    """Run a network in bfloat16, where that is quicker."""
    return torch.autocast(device.type, torch.bfloat16, has_fast_bfloat16(device))


def swapped(picks: Tensor, rivals: Tensor, first_step: int = 0) -> Tensor:
    """Put each of `rivals` (B, steps, R) in its step's place in `picks` (B, T): (B, steps, R, T).

    A rival that is picked later trades places. One of -1 ends the sequence.
    """
    places = torch.arange(picks.shape[1], device=picks.device)
    step, rivals = places[first_step:, None, None], rivals[..., None]
    traded = torch.where(
        picks[:, None, None] == rivals, picks[:, first_step:, None, None], picks[:, None, None]
    )
    return torch.where((places == step) | ((places > step) & (rivals < 0)), rivals, traded)


def _rivals(scores: Tensor) -> Tensor:
    likely = scores.topk(min(_LIKELY, scores.shape[2])).indices
    draws = torch.rand_like(scores).scatter(2, likely, 2.0).masked_fill(scores.isinf(), -1)
    return draws.topk(min(_LIKELY + _ANY, scores.shape[2])).indices
