"""The selection loop. Every method, and every caller, goes through this one function."""

from collections.abc import Sequence

import numpy as np

from shotpick.arrays import Floats
from shotpick.episode import Episode
from shotpick.policy import Policy
from shotpick.pool import Pool
from shotpick.request import Request


def run_loop(
    policy: Policy, pool: Pool, queries: Floats, requests: Sequence[Request], trained_shots: int
) -> list[Episode]:
    """Select for a batch of embedded queries, which share each policy call and each search."""
    spec = policy.spec
    episodes = [Episode(request, pool, spec, trained_shots) for request in requests]
    if not episodes:
        return episodes
    state = policy.start(queries)
    if spec.anchor:
        padding = spec.key_size - queries.shape[1]
        state = state._replace(target=np.pad(queries, ((0, 0), (0, padding))))
    batch = episodes
    while True:
        for episode, logit in zip(batch, state.stop.tolist(), strict=True):
            if episode.stop_reason is None:
                episode.consider_stopping(logit)
        active = [i for i, episode in enumerate(batch) if episode.stop_reason is None]
        if searching := [i for i in active if batch[i].needs_search(state.target[i])]:
            found = pool.search(state.target[searching], spec.candidates)
            for i, rows in zip(searching, found, strict=True):
                batch[i].offer(state.target[i], rows)
        for i in active:
            batch[i].pick(state.target[i])
        active = [i for i in active if batch[i].stop_reason is None]
        if not active:
            return episodes
        batch = [batch[i] for i in active]
        picked = pool.keys(np.array([episode.picks[-1][0] for episode in batch]))
        state = policy.advance(state.memory[active], picked)
