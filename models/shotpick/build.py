"""Building a plain nearest-neighbour bundle: no LLM and no torch."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from shotpick.bundle import Manifest, Model, check_destination, write_bundle
from shotpick.device import DeviceChoice, resolve_device
from shotpick.encoders import DEFAULT_ENCODER, EncoderFiles, fetch_encoder
from shotpick.encoders.distil import distil, fast_source
from shotpick.examples import Example
from shotpick.pool.approximate import IndexChoice
from shotpick.progress import SILENT, Progress
from shotpick.template import Template


def build_index(
    examples: Iterable[Example],
    out: str | os.PathLike[str],
    *,
    template: Template | None = None,
    encoder: str | EncoderFiles = DEFAULT_ENCODER,
    max_shots: int = 4,
    index: IndexChoice = "auto",
    device: DeviceChoice = "auto",
    progress: Progress = SILENT,
    fetch: Callable[[str, bool], EncoderFiles] = fetch_encoder,
) -> Manifest:
    """Write a kNN bundle to `out`. `fetch` finds an encoder by its name."""
    check_destination(Path(out))
    where = resolve_device(device)
    if isinstance(encoder, str):
        first = list(islice(examples, 1))
        examples = chain(first, examples) if isinstance(examples, Iterator) else examples
        images = any(example.image for example in first)
        source = fast_source(encoder, images)
        files = fetch(source or encoder, images)
        encoder = distil(files, where, progress) if source else files
    return write_bundle(
        Path(out),
        Model(template or Template(), encoder),
        examples,
        max_shots=max_shots,
        index=index,
        device=where,
        progress=progress,
    )
