"""The selection loop. Every method, and every caller, goes through this one function."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import repeat, zip_longest
from typing import cast

import numpy as np

from shotpick.pool import Pool
from shotpick.runtime.arrays import Floats, Ints
from shotpick.schema.request import Request
from shotpick.selecting.policy import Policy, PolicySpec, ScoringPolicy
from shotpick.selecting.query_state import QueryState, Scored, ScoredQueryState
from shotpick.selecting.shortlist import SPARE
from shotpick.selecting.unrolled import UnrolledLoop
from shotpick.steps.steering import Steering

_FLOATS_PER_BATCH = 1 << 18  # A policy's state grows with its keys, and some keys are matrices.


def run_loop(
    policy: Policy,
    pool: Pool,
    queries: Floats,
    requests: Sequence[Request],
    trained_shots: int,
    pinned: Sequence[int] = (),
    unrolled: UnrolledLoop | None = None,
    steerings: Sequence[Steering | None] = (),
) -> list[QueryState]:
    """Select for a batch of embedded queries, which share each policy call and each search."""
    spec = policy.spec
    if unrolled and len(requests) == 1 and not any(steerings) and unrolled.suits(requests[0]):
        state = QueryState(requests[0], pool, spec, trained_shots, queries[0], pinned)
        if unrolled.finish(state, queries[0]):
            return [state]
    kind = ScoredQueryState if spec.targets else QueryState
    states = [
        kind(request, pool, spec, trained_shots, query, pinned, steering)
        for request, query, steering in zip_longest(requests, queries, steerings)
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
            for i, (rows, scored) in zip(searching, found, strict=True):
                batch[i].offer(rows, scored)
        for state, own in zip(batch, memory, strict=True):
            state.pick(partial(cast(ScoringPolicy, policy).score, own) if spec.targets else None)
        active = [i for i, state in enumerate(batch) if state.stop_reason is None]
        if not active:
            return
        batch = [batch[i] for i in active]
        picked = np.array([state.picked_key for state in batch])
        targets, stops, memory = policy.advance(_rows(memory, active), picked)


def _search(pool: Pool, targets: Floats, spec: PolicySpec) -> Iterable[tuple[Ints, Scored | None]]:
    if spec.targets:
        found = pool.nearest(targets.reshape(-1, spec.key_size), SPARE * spec.candidates)
        return zip(found.reshape(len(targets), spec.targets, -1), repeat(None))
    lines = pool.search(targets, spec.candidates)
    full = all(len(rows) == spec.candidates for rows in lines)
    if not (full and 1 < len(lines) <= _FLOATS_PER_BATCH // (spec.candidates * spec.key_size)):
        return zip(lines, repeat(None))
    # One NumPy call for all: each call makes a server's threads trade the interpreter's lock.
    keys = pool.keys(np.concatenate(lines)).reshape(len(lines), spec.candidates, -1)
    return zip(lines, zip(keys, pool.scores(keys, targets[:, None]), strict=True), strict=True)


def _rows(array: Floats, chosen: list[int]) -> Floats:
    return array if len(chosen) == len(array) else array[chosen]
