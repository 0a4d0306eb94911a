"""Fitting the stop gate to the picks that serving really makes.

Sampled rollouts are noisier than argmax, and that noise swamps the small charge for a shot.
With a reward model, every prefix of the argmax sequence can be valued, and the gate fitted exactly.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.methods.autoselect.feedback.trajectories import greedy
from shotpick_training.methods.autoselect.policy import AutoSelectPolicy
from shotpick_training.methods.trajectories import Reward, prefixes

_STEPS = 150
_GATE_RATE, _GATE_DECAY = 0.004, 1.0  # The network is held back, so that it does not fit noise.
_STEP_RATE = 0.05


def fit_stopping(
    policy: AutoSelectPolicy, training_pool: TrainingPool, queries: Tensor, reward: Reward
) -> None:
    shots = training_pool.shots
    if shots == 1:
        return
    # A query that is drawn twice is fitted once, with twice as much at stake.
    queries, counts = queries.unique(return_counts=True)
    path = greedy(policy, training_pool, queries)
    rewards = reward(queries.repeat_interleave(shots), prefixes(path.sequences).flatten(0, 1))
    rewards = rewards.view(-1, shots) * (counts / counts.float().mean())[:, None]
    memories = path.memories[:, :-1].contiguous()
    with torch.no_grad():
        policy.step_stop.zero_()
    optimizer = torch.optim.AdamW(
        [
            {
                "params": list(policy.gate.parameters()),
                "lr": _GATE_RATE,
                "weight_decay": _GATE_DECAY,
            },
            {"params": [policy.step_stop], "lr": _STEP_RATE, "weight_decay": 0.0},
        ]
    )
    for _ in range(_STEPS):
        optimizer.zero_grad()
        stopping_loss(policy.stop_logit(memories), rewards).backward()
        optimizer.step()


def stopping_loss(stops: Tensor, rewards: Tensor) -> Tensor:
    """By backward induction: at each step, classify stop or go on, weighted by what is at stake.

    `rewards` (B, T) are those of each prefix, and `stops` the logits after all but the last.
    """
    going_on, losses = rewards[:, -1], []
    for t in reversed(range(stops.shape[1])):
        gain, stop = rewards[:, t] - going_on, stops[:, t]
        losses.append(gain.relu() * softplus(-stop) + (-gain).relu() * softplus(stop))
        going_on = torch.where(stop > 0, rewards[:, t], going_on)
    return torch.stack(losses).mean()
