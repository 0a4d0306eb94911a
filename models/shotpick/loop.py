"""The selection loop. Every method, and every caller, goes through this one function."""

from collections.abc import Sequence

import numpy as np

from shotpick.arrays import Floats
from shotpick.episode import Episode
from shotpick.policy import Policy
from shotpick.pool import Pool
from shotpick.request import Request

_FLOATS_PER_BATCH = 1 << 18  # A policy's state grows with its keys, and some keys are matrices.


def run_loop(
    policy: Policy, pool: Pool, queries: Floats, requests: Sequence[Request], trained_shots: int
) -> list[Episode]:
    """Select for a batch of embedded queries, which share each policy call and each search."""
    spec = policy.spec
    episodes = [Episode(request, pool, spec, trained_shots) for request in requests]
    size = max(1, _FLOATS_PER_BATCH // spec.key_size)
    for start in range(0, len(episodes), size):
        _run(policy, pool, queries[start : start + size], episodes[start : start + size])
    return episodes


def _run(policy: Policy, pool: Pool, queries: Floats, batch: list[Episode]) -> None:
    spec = policy.spec
    targets, stops, memory = policy.start(queries)
    if spec.anchor:
        targets = np.pad(queries, ((0, 0), (0, spec.key_size - queries.shape[1])))
    while True:
        for episode, target, stop in zip(batch, targets, stops.tolist(), strict=True):
            episode.aim(target, stop)
        if searching := [i for i, episode in enumerate(batch) if episode.needs_search]:
            found = pool.search(_rows(targets, searching), spec.candidates)
            for i, rows in zip(searching, found, strict=True):
                batch[i].offer(rows)
        for episode in batch:
            episode.pick()
        active = [i for i, episode in enumerate(batch) if episode.stop_reason is None]
        if not active:
            return
        batch = [batch[i] for i in active]
        picked = np.array([episode.picked_key for episode in batch])
        targets, stops, memory = policy.advance(_rows(memory, active), picked)


def _rows(array: Floats, chosen: list[int]) -> Floats:
    return array if len(chosen) == len(array) else array[chosen]
