"""Choosing between CPU and GPU, and opening ONNX graphs there."""

import logging
import math
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal

import faiss
import numpy as np
import onnxruntime as ort

from shotpick.errors import DeviceError

Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", "cpu", "cuda"]

logger = logging.getLogger("shotpick")
_CUDA = "CUDAExecutionProvider"


def resolve_device(choice: str) -> Device:
    """Choose the device.

    `cuda` needs a GPU in both ONNX Runtime and FAISS; `auto` logs its choice.
    """
    if choice not in ("auto", "cpu", "cuda"):
        raise DeviceError(f"unknown device {choice!r}; use auto, cpu or cuda")
    if choice == "cpu":
        return "cpu"
    obstacle = _gpu_obstacle()
    if obstacle is None:
        logger.info("device %s: using cuda", choice)
        return "cuda"
    if choice == "cuda":
        raise DeviceError(
            f"cannot use cuda: {obstacle}. On a machine with an NVIDIA GPU run "
            "`make install-gpu`; otherwise use --device cpu"
        )
    logger.info("device auto: using cpu, because %s", obstacle)
    return "cpu"


@cache
def _gpu_obstacle() -> str | None:
    if _CUDA not in ort.get_available_providers():
        return "onnxruntime-gpu is not installed"
    if not hasattr(faiss, "StandardGpuResources"):
        return "faiss-gpu is not installed"
    if faiss.get_num_gpus() < 1:
        return "FAISS sees no GPU"
    ort.preload_dlls()
    from onnxruntime.datasets import get_example

    try:
        session = open_graph(Path(get_example("sigmoid.onnx")).read_bytes(), "cuda")
        session.run(
            None, {one.name: np.zeros(one.shape, np.float32) for one in session.get_inputs()}
        )
    except Exception as error:  # ONNX Runtime raises bare Exceptions.
        return str(error)
    return None


def open_graph(
    graph: bytes,
    device: Device = "cpu",
    *,
    threads: int = 1,
    external: Mapping[str, bytes] | None = None,
    replayed: bool = False,
) -> ort.InferenceSession:
    """Open a session that really runs on `device`. ONNX Runtime would fall back in silence.

    With `replayed`, a GPU captures each shape's run as a CUDA graph.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if external:
        contents = [np.frombuffer(content, np.uint8) for content in external.values()]
        options.add_external_initializers_from_files_in_memory(
            [*external], contents, [*map(len, contents)]
        )
    # Between runs, spinning threads would take a core from the loop and the event loop.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device == "cpu":
        return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    cuda = {
        "use_tf32": "0",  # Keys that are built on a GPU must be the CPU's.
        "cudnn_conv_algo_search": "HEURISTIC",
        "enable_cuda_graph": str(int(replayed)),
    }
    session = ort.InferenceSession(graph, options, providers=[(_CUDA, cuda)])
    if session.get_providers()[0] != _CUDA:
        raise DeviceError("ONNX Runtime could not start its CUDA provider")
    session.disable_fallback()
    return session


def cpu_count(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the cores that this process may use, after affinity and a container's CPU limit."""
    if (chosen := os.environ.get("SHOTPICK_THREADS", "")).isdecimal():
        return max(1, int(chosen))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return max(1, min(cores or 1, math.floor(quota / period)))
    return cores or 1
