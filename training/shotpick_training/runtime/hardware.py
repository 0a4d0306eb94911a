"""Where torch runs, and in what precision."""

import logging

import torch

from shotpick import DeviceError
from shotpick.runtime.device import cpu_count

logger = logging.getLogger("shotpick")


def torch_device(choice: str) -> torch.device:
    """Choose torch's device. `cuda` fails where torch has no GPU; `auto` logs what it chose."""
    torch.set_num_threads(min(torch.get_num_threads(), cpu_count()))
    if choice == "cuda" and not torch.cuda.is_available():
        raise DeviceError("cannot use cuda: torch sees no GPU; use --device cpu")
    if choice != "auto":
        return torch.device(choice)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    logger.info("device auto: torch uses %s", device)
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    """Tell whether bfloat16 is quick here.

    Without native instructions, bfloat16 is slower than float32.
    """
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
