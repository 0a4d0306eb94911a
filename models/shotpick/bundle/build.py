"""Building a plain nearest-neighbour bundle: no LLM and no torch."""

import os
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from shotpick.bundle import Manifest, Model, check_destination, write_bundle
from shotpick.bundle.fitting import SAMPLE, fit_encoder, fit_template
from shotpick.bundle.pinning import choose_pinned
from shotpick.encoders import DEFAULT_ENCODER, EncoderFiles, fetch_encoder
from shotpick.encoders.distil import distil, fast_source
from shotpick.pool.approximate import IndexChoice
from shotpick.progress import SILENT, Progress
from shotpick.prompts.template import Template
from shotpick.reading import Columns, ExampleSource, as_examples, hints_of
from shotpick.runtime.device import DeviceChoice, resolve_device


def build_index(
    examples: ExampleSource,
    out: str | os.PathLike[str],
    *,
    template: Template | None = None,
    encoder: str | EncoderFiles = DEFAULT_ENCODER,
    max_shots: int = 4,
    index: IndexChoice = "auto",
    device: DeviceChoice = "auto",
    progress: Progress = SILENT,
    fetch: Callable[[str, bool], EncoderFiles] = fetch_encoder,
    pinned: int = 0,
    columns: Columns | None = None,
    may_be_empty: bool = False,
    encoder_prompt: str | None = None,
) -> Manifest:
    """Write a nearest-neighbour bundle.

    Args:
        examples: The pool, as `as_examples` takes it. A file is never held in memory.
        out: The folder to write. A bundle that is there is replaced only on success.
        template: How examples are written out.
        encoder: A hub name, a folder, `fast`, or files that are already fetched.
        max_shots: How many examples a request gets unless it says otherwise.
        index: `auto` is exact for as long as that is quick.
        device: Where the encoder runs.
        progress: Told about each stage.
        fetch: Finds an encoder by its name, and by whether it is for images.
        pinned: How many examples open every prompt.
        columns: Which columns to read, where they do not have usual names.
        may_be_empty: Allow a pool without examples.
        encoder_prompt: Put before every text that is embedded. Default: the model's own.
    """
    check_destination(Path(out))
    where = resolve_device(device)
    examples = as_examples(examples, columns)
    head = list(islice(examples, SAMPLE))
    streamed, hints = isinstance(examples, Iterator), hints_of(examples)
    template = fit_template(template, head if streamed else examples, hints)
    always = choose_pinned(head if streamed else examples, template, pinned)
    examples = chain(head, examples) if streamed else examples
    if isinstance(encoder, str):
        images = any(example.image for example in head[:1])
        source = fast_source(encoder, images)
        files = fetch(source or encoder, images)
        encoder = distil(files, where, progress) if source else files
    return write_bundle(
        Path(out),
        Model(template, fit_encoder(encoder.prompted(encoder_prompt), template, head)),
        examples,
        max_shots=max_shots,
        index=index,
        device=where,
        progress=progress,
        pinned=[example.id for example in always],
        may_be_empty=may_be_empty,
    )
