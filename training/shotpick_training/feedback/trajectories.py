"""Algorithm 2: rollouts that go on after EOS, so that one rollout gives several trajectories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from shotpick_training.arena import Arena
from shotpick_training.policy import AutoSelectPolicy, logits

Reward = Callable[[Tensor, Tensor], Tensor]
"""From queries (n) and sequences (n, T) to rewards (n)."""

PER_STEP, NEAREST, RANDOM = 12, 16, 24
"""A shortlist's parts, in order: the policy's best at each step, kNN's best, and random rows."""

_STOP_RANGE = (0.25, 0.75)  # However sure the gate is, keep trying both of its choices.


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


class Greedy(NamedTuple):
    sequences: Tensor
    """(B, T), with the stop gate ignored."""
    memories: Tensor
    """(B, T, memory) after each pick."""
    runners_up: Tensor
    """(B, T * PER_STEP): each step's best rows."""


@torch.no_grad()
def greedy(policy: AutoSelectPolicy, arena: Arena, queries: Tensor) -> Greedy:
    rows = arena.rows
    blocked = rows.same_question(queries, rows.pool)
    target, _, memory = policy.start(arena.vectors.inputs[queries])
    tops, memories = [], []
    for _ in range(arena.shots):
        scores = logits(target, arena.keys).masked_fill_(blocked, -torch.inf)
        tops.append(_top(scores, PER_STEP))
        picked = tops[-1][:, 0]
        blocked |= rows.contents[picked][:, None] == rows.contents[: rows.size]
        target, _, memory = policy.advance(memory, arena.keys[picked])
        memories.append(memory)
    best = torch.stack(tops, 1)
    return Greedy(best[:, :, 0], torch.stack(memories, 1), best.flatten(1))


def _top(scores: Tensor, count: int) -> Tensor:
    """The best `count` columns, going round again where there are fewer."""
    best = scores.topk(min(count, scores.shape[1])).indices
    return best[:, torch.arange(count, device=scores.device) % best.shape[1]]


def shortlist(policy: AutoSelectPolicy, arena: Arena, queries: Tensor) -> Shortlists:
    rows, inputs = arena.rows, arena.vectors.inputs
    nearest = _top(inputs[queries] @ inputs[: rows.size].T, NEAREST)
    anywhere = torch.randint(rows.size, (len(queries), RANDOM), device=rows.device)
    listed = torch.cat([greedy(policy, arena, queries).runners_up, nearest, anywhere], 1)
    contents = rows.contents[listed]
    repeated = (contents[:, :, None] == contents[:, None, :]).tril(-1).any(2)
    return Shortlists(queries, listed, repeated | rows.same_question(queries, listed))


def unroll(
    policy: AutoSelectPolicy,
    arena: Arena,
    lists: Shortlists,
    rollouts: int,
    picks: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Follow `picks`, or sample them by Eq. 4.

    Returns the picks, each prefix's log pi(tau | x) with its EOS, and the stop logits.
    """
    keys = arena.keys[lists.rows]
    count, width = lists.rows.shape
    target, _, memory = policy.start(arena.vectors.inputs[lists.queries])
    target, memory = (part.repeat_interleave(rollouts, 0) for part in (target, memory))
    blocked = lists.blocked[:, None].expand(-1, rollouts, -1)
    so_far = torch.zeros(count, rollouts, device=keys.device)
    steps = []
    for t in range(arena.shots):
        scores = logits(target.view(count, rollouts, -1), keys).masked_fill(blocked, -1e9)
        log_p = scores.log_softmax(2)
        if picks is None:
            pick = torch.multinomial(log_p.detach().exp().flatten(0, 1), 1).view(count, rollouts)
        else:
            pick = picks[:, :, t]
        so_far = so_far + log_p.gather(2, pick[..., None])[..., 0]
        blocked = blocked | one_hot(pick, width).bool()
        picked = arena.keys[lists.rows.gather(1, pick).flatten()]
        target, stop, memory = policy.advance(memory, picked)
        stop = stop.view(count, rollouts)
        last = t == arena.shots - 1  # At the length limit, EOS is certain.
        steps.append((pick, so_far if last else so_far + logsigmoid(stop), stop))
        so_far = so_far + logsigmoid(-stop)
    chosen, log_pi, stops = (torch.stack(part, 2) for part in zip(*steps, strict=True))
    return chosen, log_pi, stops


@torch.no_grad()
def generate_trajectories(
    policy: AutoSelectPolicy, arena: Arena, queries: Tensor, rollouts: int, reward: Reward
) -> Collection:
    """Algorithm 2, `rollouts` times for each query."""
    lists = shortlist(policy, arena, queries)
    picks, _, stops = unroll(policy, arena, lists, rollouts)
    ends = torch.rand_like(stops) < stops.sigmoid().clamp(*_STOP_RANGE)
    ends[:, :, -1] = True
    return collect(lists, picks, ends, reward)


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
    """From (..., T) to (..., T, T), where row t keeps the first t + 1 picks."""
    steps = torch.arange(sequences.shape[-1], device=sequences.device)
    return torch.where(steps[:, None] >= steps, sequences[..., None, :], -1)
