"""The FAISS index over one set of keys, on the CPU or a GPU."""

import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any, Literal, Self

import faiss
import numpy as np

from shotpick.runtime.arrays import Floats, Ints, Mask, Metric
from shotpick.runtime.device import Device, cpu_count

IndexKind = Literal["flat", "hnsw", "ivf", "ivfpq"]

MAX_K = 2048  # The most neighbours that GPU FAISS returns, and the most lists that it probes.
METRICS = {"l2": faiss.METRIC_L2, "inner_product": faiss.METRIC_INNER_PRODUCT}

_GPU_LOCK = threading.RLock()  # GPU FAISS is not thread-safe, even to search or to free.
_GPU_SCRATCH = 128 << 20
_WORTH_A_GPU = 1 << 22  # Numbers in all keys. Fewer are searched sooner than they are sent.
_ROWS_AT_ONCE = 1 << 15
_FILTERED_EFFORT = 2  # Times the usual. The rows that a filter passes lie further away.
_WORTH_THREADS = 1 << 25  # Multiplications in one search.


@dataclass(frozen=True)
class IndexSpec:
    """What a manifest records about its index."""

    kind: IndexKind = "flat"
    effort: int = 0
    """HNSW's `efSearch`, or IVF's `nprobe`."""
    agreement: float = 1.0
    """The share of picks that were those of exact search, for a sample of the pool's inputs."""


@cache
def _gpu_resources() -> Any:
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(_GPU_SCRATCH)
    return resources


class Threads:
    """Sets FAISS's threads for a block. OpenMP counts the host's cores, not the container's."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __enter__(self) -> None:
        self._before = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(self._count)

    def __exit__(self, *_: object) -> None:
        faiss.omp_set_num_threads(self._before)


def in_full_precision(rows: Floats) -> Floats:
    """Convert half-precision rows to single precision. FAISS takes a third of NumPy's time."""
    if rows.dtype != np.float16 or not rows.size:
        return rows.astype(np.float32, copy=False)
    codes = rows.reshape(-1, rows.shape[-1]).view(np.uint8)
    with Threads(1):
        found: Floats = _half_precision(rows.shape[-1]).decode(codes)
    return found.reshape(rows.shape)


@cache
def _half_precision(width: int) -> Any:
    return faiss.ScalarQuantizer(width, faiss.ScalarQuantizer.QT_fp16)


class Index:
    """A FAISS index that never changes once it is built. GPUs could not remove a row."""

    def __init__(self, index: Any, spec: IndexSpec, device: Device = "cpu") -> None:
        self.faiss, self.spec, self.size = index, spec, int(index.ntotal)
        self._lock: AbstractContextManager[object] = nullcontext()
        self._efforts: dict[bool, Any] = {False: None, True: None}
        device = device if self.size * index.d > _WORTH_A_GPU else "cpu"
        if device == "cuda":
            self._lock = _GPU_LOCK
            with self._lock:
                self.faiss = faiss.index_cpu_to_gpu(_gpu_resources(), 0, index)
        if spec.kind != "flat":
            most = MAX_K if device == "cuda" else 8 * spec.effort
            self._efforts = {
                wide: self._effort(min(most, spec.effort * (8 if wide else 1)))
                for wide in (False, True)
            }

    def __del__(self) -> None:
        with self._lock:
            self.faiss = None

    @classmethod
    def flat(cls, keys: Floats, metric: Metric, device: Device = "cpu") -> Self:
        index = faiss.IndexFlat(keys.shape[1], METRICS[metric])
        index.add(keys)
        return cls(index, IndexSpec(), device)

    @classmethod
    def in_place(cls, keys: Floats, metric: Metric = "l2") -> Self:
        """Search exactly, with no copy of the keys. They may lie on disk, in half precision."""

        def search(targets: Floats, k: int, params: None) -> Any:
            if len(keys) <= _ROWS_AT_ONCE or keys.dtype == np.float32:
                return search_part(targets, keys, k)
            best = faiss.ResultHeap(len(targets), k, keep_max=metric != "l2")
            for start in range(0, len(keys), _ROWS_AT_ONCE):
                scores, rows = search_part(targets, keys[start : start + _ROWS_AT_ONCE], k)
                best.add_result(scores, rows + start * (rows >= 0))
            best.finalize()
            return best.D, best.I

        def search_part(targets: Floats, part: Floats, k: int) -> Any:
            return faiss.knn(targets, in_full_precision(part), k, METRICS[metric])

        return cls(SimpleNamespace(ntotal=len(keys), d=keys.shape[1], search=search), IndexSpec())

    def _effort(self, amount: int, **more: object) -> Any:
        if self.spec.kind == "hnsw":
            return faiss.SearchParametersHNSW(efSearch=amount, **more)
        return faiss.SearchParametersIVF(nprobe=amount, **more)

    def search_among(self, targets: Floats, k: int, allowed: Mask) -> Ints | None:
        """Search only the `allowed` rows. Return None unless this is an `ivf` index on a CPU."""
        if self.spec.kind != "ivf" or self._lock is _GPU_LOCK:
            return None
        bits = np.packbits(allowed, bitorder="little")
        selector = faiss.IDSelectorBitmap(bits)
        effort = self._effort(_FILTERED_EFFORT * self.spec.effort, sel=selector)
        with Threads(1):
            rows: Ints = self.faiss.search(targets, k, params=effort)[1]
        return rows

    def search(self, targets: Floats, k: int, *, wide: bool = False) -> tuple[Floats, Ints]:
        """Find each target's nearest rows, with their scores first. A row of -1 is no example."""
        k = min(k, MAX_K, self.size)
        if k == 0:
            return np.empty((len(targets), 0), np.float32), np.empty((len(targets), 0), np.int64)
        heavy = self.spec.kind == "flat" and targets.size * self.size > _WORTH_THREADS
        with self._lock, Threads(cpu_count() if heavy else 1):
            distances, rows = self.faiss.search(targets, k, params=self._efforts[wide])
        return distances, rows
