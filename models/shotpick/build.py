"""Building a plain nearest-neighbour bundle: no LLM and no torch."""

import os
from collections.abc import Iterable
from pathlib import Path

from shotpick.bundle import Manifest, Model, check_destination, write_bundle
from shotpick.device import DeviceChoice, resolve_device
from shotpick.encoders import DEFAULT_ENCODER, EncoderFiles, fetch_encoder
from shotpick.examples import Example
from shotpick.progress import SILENT, Progress
from shotpick.template import Template


def build_index(
    examples: Iterable[Example],
    out: str | os.PathLike[str],
    *,
    template: Template | None = None,
    encoder: str | EncoderFiles = DEFAULT_ENCODER,
    max_shots: int = 4,
    device: DeviceChoice = "auto",
    progress: Progress = SILENT,
) -> Manifest:
    """Write a kNN bundle to `out`."""
    check_destination(Path(out))
    files = fetch_encoder(encoder) if isinstance(encoder, str) else encoder
    return write_bundle(
        Path(out),
        Model(template or Template(), files),
        examples,
        max_shots=max_shots,
        device=resolve_device(device),
        progress=progress,
    )
