"""The FAISS index over one set of keys, on the CPU or a GPU."""

import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import faiss
import numpy as np

from shotpick.arrays import Floats, Ints
from shotpick.device import Device
from shotpick.policy import Metric

MAX_K = 2048  # The most neighbours that GPU FAISS returns.

_GPU_LOCK = threading.Lock()  # GPU FAISS is not thread-safe, even to search.


@cache
def _gpu_resources() -> Any:
    return faiss.StandardGpuResources()


class Index:
    """Never changed once built. It uses no removal and no `IDSelector`, which GPUs lack."""

    def __init__(self, keys: Floats, metric: Metric, device: Device = "cpu") -> None:
        kind = faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
        self.faiss: Any = faiss.IndexFlat(keys.shape[1], kind)
        self.faiss.add(keys)
        self._sign = -1.0 if metric == "l2" else 1.0
        self._lock: AbstractContextManager[object] = nullcontext()
        if device == "cuda":
            self._lock = _GPU_LOCK
            with self._lock:
                self.faiss = faiss.index_cpu_to_gpu(_gpu_resources(), 0, self.faiss)

    def search(self, targets: Floats, k: int) -> tuple[Floats, Ints]:
        """Scores (higher is nearer) and rows, best first. A row of -1 is no example."""
        k = min(k, MAX_K, self.faiss.ntotal)
        if k == 0:
            return np.empty((len(targets), 0), np.float32), np.empty((len(targets), 0), np.int64)
        with self._lock:
            distances, rows = self.faiss.search(targets, k)
        return self._sign * distances, rows
