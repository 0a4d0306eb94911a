"""Fitting the stop gate to the picks that serving really makes.

Sampled rollouts are noisier than argmax, and that noise swamps the small charge for a shot.
With a reward model, every prefix of the argmax sequence can be valued, and the gate fitted exactly.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from shotpick_training.arena import Arena
from shotpick_training.feedback.trajectories import Reward, greedy, prefixes
from shotpick_training.policy import AutoSelectPolicy

_STEPS = 150


def fit_stopping(policy: AutoSelectPolicy, arena: Arena, queries: Tensor, reward: Reward) -> None:
    """By backward induction: at each step, classify stop or go on, weighted by what is at stake."""
    shots = arena.shots
    if shots == 1:
        return
    path = greedy(policy, arena, queries)
    rewards = reward(queries.repeat_interleave(shots), prefixes(path.sequences).flatten(0, 1))
    rewards = rewards.view(-1, shots)
    with torch.no_grad():
        policy.step_stop.zero_()
    optimizer = torch.optim.AdamW(
        [
            {"params": list(policy.gate.parameters()), "lr": 0.004, "weight_decay": 1.0},
            {"params": [policy.step_stop], "lr": 0.05, "weight_decay": 0.0},
        ]
    )
    for _ in range(_STEPS):
        stops = policy.stop_logit(path.memories[:, :-1])
        going_on, losses = rewards[:, -1], []
        for t in reversed(range(shots - 1)):
            gain, stop = rewards[:, t] - going_on, stops[:, t]
            losses.append(gain.relu() * softplus(-stop) + (-gain).relu() * softplus(stop))
            going_on = torch.where(stop > 0, rewards[:, t], going_on)
        optimizer.zero_grad()
        torch.stack(losses).mean().backward()
        optimizer.step()
