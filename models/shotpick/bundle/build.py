"""Building a plain nearest-neighbour bundle: no LLM and no torch."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from shotpick.bundle import Manifest, Model, check_destination, write_bundle
from shotpick.encoders import DEFAULT_ENCODER, EncoderFiles, fetch_encoder
from shotpick.encoders.distil import distil, fast_source
from shotpick.pool.approximate import IndexChoice
from shotpick.progress import SILENT, Progress
from shotpick.prompts.template import Template
from shotpick.runtime.device import DeviceChoice, resolve_device
from shotpick.schema.examples import Example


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
    """Write a nearest-neighbour bundle.

    Args:
        examples: The pool. It is read once, a chunk at a time.
        out: The folder to write. A bundle that is there is replaced only on success.
        template: How examples are written out.
        encoder: A hub name, a folder, `fast`, or files that are already fetched.
        max_shots: How many examples a request gets unless it says otherwise.
        index: `auto` is exact for as long as that is quick.
        device: Where the encoder runs.
        progress: Told about each stage.
        fetch: Finds an encoder by its name, and by whether it is for images.
    """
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
