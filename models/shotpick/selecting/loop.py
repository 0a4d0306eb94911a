"""The selection loop. Every method, and every caller, goes through this one function."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import cast

import numpy as np

from shotpick.pool import Pool
from shotpick.runtime.arrays import Floats, Ints
from shotpick.schema.request import Request
from shotpick.selecting.policy import Policy, PolicySpec, ScoringPolicy
from shotpick.selecting.query_state import QueryState, ScoredQueryState
from shotpick.selecting.shortlist import SPARE

_FLOATS_PER_BATCH = 1 << 18  # A policy's state grows with its keys, and some keys are matrices.


def run_loop(
    policy: Policy,
    pool: Pool,
    queries: Floats,
    requests: Sequence[Request],
    trained_shots: int,
    pinned: Sequence[int] = (),
) -> list[QueryState]:
    """Select for a batch of embedded queries, which share each policy call and each search."""
    spec = policy.spec
    kind = ScoredQueryState if spec.targets else QueryState
    states = [
        kind(request, pool, spec, trained_shots, query, pinned)
        for request, query in zip(requests, queries, strict=True)
    ]
    size = max(1, _FLOATS_PER_BATCH // spec.key_size)
    for start in range(0, len(states), size):
        _run(policy, pool, queries[start : start + size], states[start : start + size])
    return states


def _run(policy: Policy, pool: Pool, queries: Floats, batch: list[QueryState]) -> None:
    spec = policy.spec
    targets, stops, memory = policy.start(queries)
    if spec.anchor:
        targets = np.pad(queries, ((0, 0), (0, spec.key_size - queries.shape[1])))
    while True:
        for state, target, stop in zip(batch, targets, stops.tolist(), strict=True):
            state.aim(target, stop)
        if searching := [i for i, state in enumerate(batch) if state.needs_search]:
            found = _search(pool, _rows(targets, searching), spec)
            for i, rows in zip(searching, found, strict=True):
                batch[i].offer(rows)
        for state, own in zip(batch, memory, strict=True):
            state.pick(partial(cast(ScoringPolicy, policy).score, own) if spec.targets else None)
        active = [i for i, state in enumerate(batch) if state.stop_reason is None]
        if not active:
            return
        batch = [batch[i] for i in active]
        picked = np.array([state.picked_key for state in batch])
        targets, stops, memory = policy.advance(_rows(memory, active), picked)


def _search(pool: Pool, targets: Floats, spec: PolicySpec) -> Iterable[Ints]:
    if not spec.targets:
        return pool.search(targets, spec.candidates)
    found = pool.nearest(targets.reshape(-1, spec.key_size), SPARE * spec.candidates)
    return found.reshape(len(targets), spec.targets, -1)


def _rows(array: Floats, chosen: list[int]) -> Floats:
    return array if len(chosen) == len(array) else array[chosen]
