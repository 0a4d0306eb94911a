"""The loss that every stop gate is fitted with."""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def stopping_loss(stops: Tensor, rewards: Tensor) -> Tensor:
    """Classify each step as stop or go on, by backward induction, weighted by what is at stake.

    `rewards` (B, T) are those of each prefix, and `stops` the logits after all but the last.
    """
    going_on, losses = rewards[:, -1], []
    for t in reversed(range(stops.shape[1])):
        gain, stop = rewards[:, t] - going_on, stops[:, t]
        losses.append(gain.relu() * softplus(-stop) + (-gain).relu() * softplus(stop))
        going_on = torch.where(stop > 0, rewards[:, t], going_on)
    return torch.stack(losses).mean()
