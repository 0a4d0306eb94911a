"""The warm start's result on disk, so that `--resume` need not compute it again."""

import os
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from shotpick_training.errors import TrainingError

FORMAT = 1
_KEPT = 8  # With a tuned encoder a checkpoint is about 100 MB.


class Checkpoint:
    """A saved warm start.

    Named by a hash of everything that shapes it, so it can only resume the same run.
    """

    def __init__(self, folder: Path, key: str) -> None:
        self._path = folder / "checkpoints" / f"v{FORMAT}-{key}.safetensors"

    def load(self) -> dict[str, Tensor] | None:
        try:
            return safetensors.torch.load(self._path.read_bytes())
        except (OSError, safetensors.SafetensorError):
            return None

    def save(self, tensors: dict[str, Tensor]) -> None:
        folder, partial = self._path.parent, self._path.with_suffix(f".{os.getpid()}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            safetensors.torch.save_file(
                {n: t.cpu().contiguous() for n, t in tensors.items()}, partial
            )
            partial.replace(self._path)
            for old in sorted(folder.glob("v*.safetensors"), key=os.path.getmtime)[:-_KEPT]:
                old.unlink(missing_ok=True)
        except (OSError, safetensors.SafetensorError) as error:
            raise TrainingError(f"cannot write to {folder}: {error}; set --cache-dir") from None


def bytes_as_tensor(content: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())
