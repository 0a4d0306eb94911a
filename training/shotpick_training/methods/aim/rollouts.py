"""Algorithm 2: rollouts that go on after EOS, so that one rollout gives several trajectories."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.feedback.trajectories import Collection, Reward, Shortlists, collect
from shotpick_training.methods.aim.policy import AimingPolicy, logits

PER_STEP, NEAREST, RANDOM = 12, 16, 24
"""A shortlist's parts, in order: the policy's best at each step, kNN's best, and random rows."""

_STOP_RANGE = (0.25, 0.75)  # However sure the stop gate is, keep trying both of its choices.


class Greedy(NamedTuple):
    sequences: Tensor
    """(B, T), with the stop gate ignored."""
    memories: Tensor
    """(B, T, memory) after each pick."""
    runners_up: Tensor
    """(B, T * PER_STEP): each step's best rows."""


@torch.no_grad()
def greedy(policy: AimingPolicy, training_pool: TrainingPool, queries: Tensor) -> Greedy:
    rows = training_pool.rows
    blocked = rows.blocked(queries, rows.pool)
    target, _, memory = policy.start(training_pool.vectors.inputs[queries])
    tops, memories = [], []
    for _ in range(training_pool.shots):
        scores = logits(target, training_pool.keys).masked_fill_(blocked, -torch.inf)
        tops.append(_top(scores, PER_STEP))
        picked = tops[-1][:, 0]
        blocked |= rows.repeats(picked, rows.pool)
        target, _, memory = policy.advance(memory, training_pool.keys[picked])
        memories.append(memory)
    best = torch.stack(tops, 1)
    return Greedy(best[:, :, 0], torch.stack(memories, 1), best.flatten(1))


def _top(scores: Tensor, count: int) -> Tensor:
    """Return the best `count` columns, going round again where there are fewer."""
    best = scores.topk(min(count, scores.shape[1])).indices
    return best[:, torch.arange(count, device=scores.device) % best.shape[1]]


def shortlist(policy: AimingPolicy, training_pool: TrainingPool, queries: Tensor) -> Shortlists:
    rows, inputs = training_pool.rows, training_pool.vectors.inputs
    nearest = _top(inputs[queries] @ inputs[: rows.size].T, NEAREST)
    anywhere = torch.randint(rows.size, (len(queries), RANDOM), device=rows.device)
    listed = torch.cat([greedy(policy, training_pool, queries).runners_up, nearest, anywhere], 1)
    repeated = rows.repeats(listed, listed).tril(-1).any(2)
    return Shortlists(queries, listed, repeated | rows.blocked(queries, listed))


def unroll(
    policy: AimingPolicy,
    training_pool: TrainingPool,
    lists: Shortlists,
    rollouts: int,
    picks: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Follow `picks`, or sample them by Eq. 4.

    Returns the picks, each prefix's log pi(tau | x) with its EOS, and the stop logits.
    """
    keys = training_pool.keys[lists.rows]
    count, width = lists.rows.shape
    target, _, memory = policy.start(training_pool.vectors.inputs[lists.queries])
    target, memory = (part.repeat_interleave(rollouts, 0) for part in (target, memory))
    blocked = lists.blocked[:, None].expand(-1, rollouts, -1)
    so_far = torch.zeros(count, rollouts, device=keys.device)
    steps = []
    for t in range(training_pool.shots):
        scores = logits(target.view(count, rollouts, -1), keys).masked_fill(blocked, -1e9)
        log_p = scores.log_softmax(2)
        if picks is None:
            pick = torch.multinomial(log_p.detach().exp().flatten(0, 1), 1).view(count, rollouts)
        else:
            pick = picks[:, :, t]
        so_far = so_far + log_p.gather(2, pick[..., None])[..., 0]
        blocked = blocked | one_hot(pick, width).bool()
        picked = training_pool.keys[lists.rows.gather(1, pick).flatten()]
        target, stop, memory = policy.advance(memory, picked)
        stop = stop.view(count, rollouts)
        last = t == training_pool.shots - 1  # At the length limit, EOS is certain.
        steps.append((pick, so_far if last else so_far + logsigmoid(stop), stop))
        so_far = so_far + logsigmoid(-stop)
    chosen, log_pi, stops = (torch.stack(part, 2) for part in zip(*steps, strict=True))
    return chosen, log_pi, stops


@torch.no_grad()
def generate_trajectories(
    policy: AimingPolicy,
    training_pool: TrainingPool,
    queries: Tensor,
    rollouts: int,
    reward: Reward,
) -> Collection:
    """Algorithm 2, `rollouts` times for each query."""
    lists = shortlist(policy, training_pool, queries)
    picks, _, stops = unroll(policy, training_pool, lists, rollouts)
    ends = torch.rand_like(stops) < stops.sigmoid().clamp(*_STOP_RANGE)
    ends[:, :, -1] = True
    return collect(lists, picks, ends, reward)
