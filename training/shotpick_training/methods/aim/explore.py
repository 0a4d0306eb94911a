"""Varied sequences, to show the reward model more than the policy would try by itself."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.feedback.trajectories import Collection, Reward, collect
from shotpick_training.methods.aim.policy import AimingPolicy
from shotpick_training.methods.aim.rollouts import (
    NEAREST,
    PER_STEP,
    RANDOM,
    shortlist,
)

_RANK_DECAY = 0.5  # How fast a ranked source's chances fall, in logits for each place.
_SHARPNESS = 20.0  # The logit that keeps a source to its own rows.
_SAME_SOURCE = 0.5


@torch.no_grad()
def explore(
    policy: AimingPolicy,
    training_pool: TrainingPool,
    queries: Tensor,
    rollouts: int,
    reward: Reward,
) -> Collection:
    """Try for each query the policy's own picks cut at two lengths, and mixtures of random length.

    A mixture draws each example from the policy's favourites, the nearest neighbours, rows whose
    output agrees with the query's, or anywhere; half of the time from the same source as its first.
    """
    lists = shortlist(policy, training_pool, queries)
    count, width = lists.rows.shape
    shots, device = training_pool.shots, queries.device
    place = torch.arange(width, device=device).expand(count, -1)
    agreement = training_pool.rows.agreement(queries[:, None], lists.rows)[:, 0]
    preferences = torch.stack(
        [
            -_RANK_DECAY * place,
            -_RANK_DECAY * (place - (width - RANDOM - NEAREST)).abs(),
            _SHARPNESS * agreement,
            _SHARPNESS * (place >= width - RANDOM),
        ],
        1,
    )
    # A row that is listed twice can be picked only in its first place, so credit it there.
    twins = training_pool.rows.repeats(lists.rows, lists.rows).float()
    weights = preferences.softmax(2) @ twins + 1e-9
    available = (~lists.blocked)[:, None].repeat(1, rollouts, 1)
    picks = torch.empty(count, rollouts, shots, dtype=torch.long, device=device)
    sources = torch.randint(weights.shape[1], (shots, count, rollouts, 1), device=device)
    sources = torch.where(
        torch.rand(sources.shape, device=device) < _SAME_SOURCE, sources[0], sources
    )
    for t, source in enumerate(sources):
        chances = weights.gather(1, source.expand(-1, -1, width)) * available
        chances[:, 0] = twins[:, t * PER_STEP] * available[:, 0] + 1e-9 * available[:, 0]
        picks[:, :, t] = torch.multinomial(chances.flatten(0, 1), 1).view(count, rollouts)
        available &= ~one_hot(picks[:, :, t], width).bool()
    rank = torch.rand(count, rollouts, shots, device=device).argsort(2)
    ends = rank == 0
    ends[:, 0] |= rank[:, 0] == 1
    return collect(lists, picks, ends, reward)
