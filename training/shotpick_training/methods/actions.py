"""Learns from an agent's log which action follows each situation."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from shotpick import Example
from shotpick.agents.actions import ActionModel
from shotpick.agents.situation import BUCKETS, signs_of
from shotpick.runtime.arrays import Floats
from shotpick.values.tools import called_names

_MOST_ACTIONS = 512
_STEPS, _RATE = 80, 0.1
_PENALTY, _VECTOR_SCALE = 1.5, 3.0


def learn_actions(examples: Sequence[Example], vectors: Floats) -> ActionModel:
    """Learn which action follows each step of an agent, by a logistic regression.

    Args:
        examples: The steps of the log.
        vectors: Their inputs, as the bundle's encoder sees them.
    """
    made = [called_names(example.output) for example in examples]
    actions = [action for action, _ in Counter(made).most_common(_MOST_ACTIONS)]
    numbers = {action: number for number, action in enumerate(actions)}
    rows = [row for row, action in enumerate(made) if action in numbers]
    signs = [signs_of(examples[row].turns) for row in rows]
    flat = torch.from_numpy(np.concatenate(signs))
    starts = torch.tensor([0, *map(len, signs[:-1])]).cumsum(0)
    dense = _VECTOR_SCALE * torch.from_numpy(vectors[rows])
    wanted = torch.tensor([numbers[made[row]] for row in rows])
    weights = torch.zeros(BUCKETS + dense.shape[1], len(actions), requires_grad=True)
    optimizer = torch.optim.Adam([weights], _RATE)
    for _ in range(_STEPS):
        logits = functional.embedding_bag(flat, weights, starts, mode="sum")
        loss = functional.cross_entropy(logits + dense @ weights[BUCKETS:], wanted, reduction="sum")
        optimizer.zero_grad()
        torch.autograd.backward(loss + _PENALTY * weights.square().sum())
        optimizer.step()
    learned = weights.detach().numpy()
    learned[BUCKETS:] *= _VECTOR_SCALE
    return ActionModel(actions, learned)
