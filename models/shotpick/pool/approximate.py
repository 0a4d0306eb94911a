"""Choosing and building an approximate index."""

import math
from typing import Any, Literal

import faiss
import numpy as np

from shotpick.errors import DataError
from shotpick.pool.index import METRICS, IndexKind, Threads
from shotpick.progress import Progress
from shotpick.runtime.arrays import Floats, Metric
from shotpick.runtime.device import cpu_count

IndexChoice = Literal["auto", "flat", "hnsw", "ivf", "ivfpq"]

_FLAT_BYTES = 4 << 20  # Read for one request in about a quarter of a millisecond.
_FEWEST_ROWS = 4096
_ROWS_AT_ONCE = 16_384
HUGE_POOL = 100_000
"""From this size on, keys are stored in half precision, and indexed in 8 bits."""
ROWS_PER_LIST = 40  # To place IVF's centroids.


def choose_kind(choice: IndexChoice, keys: Floats, searches: int) -> IndexKind:
    """Choose an exact index while that is quick. One request may need `searches` searches."""
    if choice != "auto":
        return choice
    quick = len(keys) < _FEWEST_ROWS or searches * keys.nbytes <= _FLAT_BYTES
    return "flat" if quick else "ivf"


def build_approximate(
    keys: Floats, kind: IndexKind, metric: Metric, progress: Progress, targets: Floats | None = None
) -> Any:
    """Build a FAISS index that holds the keys with less precision.

    With a sample of the `targets` that it will be asked for, `ivf` fits its lists to them.
    """
    size, width = keys.shape
    lists = max(1, min(round(2 * math.sqrt(size)), size // ROWS_PER_LIST))
    recipes = {
        "hnsw": "HNSW32,SQfp16",
        "ivf": f"IVF{lists},{'SQ8' if size >= HUGE_POOL else 'SQfp16'}",
        # The LSD paper's: 100 lists and 8 codes of 8 bits, or as many as a small pool can train.
        "ivfpq": f"IVF{min(lists, 100)},PQ{math.gcd(width, 8)}x{min(8, size.bit_length() - 1)}np",
    }
    if kind == "ivfpq" and size < ROWS_PER_LIST:
        raise DataError(f"--index ivfpq needs at least {ROWS_PER_LIST} examples; use flat")
    index = faiss.index_factory(width, recipes[kind], METRICS[metric])
    with Threads(cpu_count()), progress.stage(f"Building the {kind} index", size) as advance:
        if kind == "ivf":
            index.cp.min_points_per_centroid = 1
            index.by_residual = False
        elif kind == "ivfpq":
            index.cp.min_points_per_centroid = index.pq.cp.min_points_per_centroid = 1
        count = min(size, ROWS_PER_LIST * lists)
        sample = np.random.default_rng(0).choice(size, count, replace=False)
        if kind == "ivf" and targets is not None:
            # The few keys that are marked in their last column must get lists of their own.
            sample = np.union1d(sample, np.argpartition(keys[:, -1], -lists)[-lists:])
            index.quantizer.add(_centroids(keys[sample], targets, lists))
        index.train(keys[np.sort(sample)])
        for start in range(0, size, _ROWS_AT_ONCE):
            index.add(chunk := keys[start : start + _ROWS_AT_ONCE])
            advance(len(chunk))
    return index


def _centroids(keys: Floats, targets: Floats, count: int) -> Any:
    """Cluster the keys by the columns that the targets look at.

    Otherwise similar inputs with different labels would lie in many lists. A target that asks for
    the mark in the last column finds its few keys anyway, so its other columns do not count.
    """
    plain = targets[:, -1] == 0
    used = np.count_nonzero(targets[plain] if plain.any() else targets, axis=0) > 0
    used[-1] = True
    means = faiss.Kmeans(keys.shape[1], count, niter=10, spherical=True, min_points_per_centroid=1)
    means.train(keys * used)
    return means.centroids
