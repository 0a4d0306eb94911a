"""The selection loop. Every method, and every caller, goes through this one function."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import cast

from shotpick.pool import Pool
from shotpick.runtime.arrays import Floats, Mask
from shotpick.schema.request import Request
from shotpick.selecting.policy import Policy, ShortlistingPolicy, SteppingPolicy
from shotpick.selecting.query_state import QueryState
from shotpick.selecting.shortlisting import ShortlistState, run_rounds
from shotpick.selecting.stepping import FLOATS_PER_BATCH, SteppingState, step_through

_SHORTLISTS_PER_BATCH = 32


def run_loop(
    policy: Policy,
    pool: Pool,
    queries: Floats,
    requests: Sequence[Request],
    trained_shots: int,
    pinned: Sequence[int] = (),
    allowed: Sequence[Mask | None] = (),
) -> Sequence[QueryState]:
    """Select for a batch of embedded queries, which share each policy call and each search.

    `allowed` may name, for each request, the only rows that it can pick.
    """
    spec = policy.spec
    asked = [*zip_longest(requests, queries, allowed)]
    if spec.targets:
        listing = [ShortlistState(r, pool, spec, trained_shots, q, pinned, a) for r, q, a in asked]
        for part in _parts(len(listing), _SHORTLISTS_PER_BATCH):
            run_rounds(cast(ShortlistingPolicy, policy), pool, queries[part], listing[part])
        return listing
    stepping = [SteppingState(r, pool, spec, trained_shots, q, pinned, a) for r, q, a in asked]
    for part in _parts(len(stepping), max(1, FLOATS_PER_BATCH // spec.key_size)):
        step_through(cast(SteppingPolicy, policy), pool, queries[part], stepping[part])
    return stepping


def _parts(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]
