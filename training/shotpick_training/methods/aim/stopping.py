"""Fitting the stop gate to the picks that serving really makes.

Sampled rollouts are noisier than argmax, and that noise swamps the small charge for a shot.
With a reward model, every prefix of the argmax sequence can be valued, and the gate fitted exactly.
"""

import torch
from torch import Tensor

from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.feedback.stopping import stopping_loss
from shotpick_training.feedback.trajectories import Reward, prefixes
from shotpick_training.methods.aim.policy import AimingPolicy
from shotpick_training.methods.aim.rollouts import greedy

_STEPS = 150
_GATE_RATE, _GATE_DECAY = 0.004, 1.0  # The network is held back, so that it does not fit noise.
_STEP_RATE = 0.05


def fit_stopping(
    policy: AimingPolicy, training_pool: TrainingPool, queries: Tensor, reward: Reward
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
