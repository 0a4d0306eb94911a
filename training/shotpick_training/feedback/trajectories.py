"""Rewarded sequences of picks, as AutoSelect's Algorithm 2 collects them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor

Reward = Callable[[Tensor, Tensor], Tensor]
"""From queries (n) and sequences (n, T) to rewards (n)."""


class Shortlists(NamedTuple):
    """What each of B queries may pick from."""

    queries: Tensor
    rows: Tensor
    """(B, M) pool rows."""
    blocked: Tensor
    """(B, M): the query itself, and repeats."""


@dataclass(frozen=True)
class Collection:
    """The trajectories of B queries, as prefixes of K rollouts of T steps."""

    queries: Tensor
    rows: Tensor
    blocked: Tensor
    picks: Tensor
    """(B, K, T) places in the shortlist."""
    members: Tensor
    """(B, K, T): whether the first t + 1 picks, and then EOS, are a trajectory."""
    rewards: Tensor

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, chosen: Tensor | slice) -> "Collection":
        return Collection(*(getattr(self, f.name)[chosen] for f in fields(self)))

    @staticmethod
    def joined(parts: Sequence["Collection"]) -> "Collection":
        columns = ([getattr(part, f.name) for part in parts] for f in fields(Collection))
        return Collection(*map(torch.cat, columns))


def collect(lists: Shortlists, picks: Tensor, ends: Tensor, reward: Reward) -> Collection:
    """Reward each distinct trajectory once."""
    same_prefix = (picks[:, :, None] == picks[:, None]).cumprod(3).bool()
    order = torch.arange(picks.shape[1], device=picks.device)
    earlier = (order[:, None] > order)[None, :, :, None]
    members = ends & ~(same_prefix & earlier & ends[:, None]).any(2)
    sequences = prefixes(lists.rows.gather(1, picks.flatten(1)).view_as(picks))
    rewards = torch.zeros(picks.shape, device=picks.device)
    rewards[members] = reward(lists.queries[members.nonzero()[:, 0]], sequences[members])
    return Collection(*lists, picks, members, rewards)


def prefixes(sequences: Tensor) -> Tensor:
    """Expand (..., T) to (..., T, T), where row t keeps the first t + 1 picks."""
    steps = torch.arange(sequences.shape[-1], device=sequences.device)
    return torch.where(steps[:, None] >= steps, sequences[..., None, :], -1)
