"""Chooses queries so that every other query has a labelled one near it."""

import heapq

import numpy as np

from shotpick.runtime.arrays import Floats

MOST_QUERIES = 5000
"""More are sampled, since every pair is compared."""


def covering(queries: Floats, labelled: Floats, count: int) -> list[int]:
    """Choose `count` queries by greedy facility location, the most useful first.

    Each raises most the sum, over all queries, of the cosine to their nearest labelled one. So a
    query that resembles no other, as one that is out of scope does, comes last.
    """
    alike = queries @ queries.T
    np.fill_diagonal(alike, 0)  # What a query does for itself alone does not count.
    covered = np.zeros(len(queries), np.float32)
    for start in range(0, len(labelled), MOST_QUERIES):
        covered = np.maximum(covered, (labelled[start : start + MOST_QUERIES] @ queries.T).max(0))
    chosen: list[int] = []
    heap = [(-np.inf, row) for row in range(len(queries))]
    while heap and len(chosen) < count:
        _, row = heapq.heappop(heap)
        gain = float((alike[row] - covered).clip(min=0).sum())
        if heap and gain < -heap[0][0]:  # Gains only fall, so an older one is a bound.
            heapq.heappush(heap, (-gain, row))
            continue
        chosen.append(row)
        covered = np.maximum(covered, alike[row])
        covered[row] = 1
    return chosen
