"""Writing a bundle."""

import hashlib
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from shotpick.bundle import manifest as names
from shotpick.bundle.manifest import Manifest, write_manifest
from shotpick.bundle.publish import staged
from shotpick.device import Device
from shotpick.encoders import Encoder, EncoderFiles
from shotpick.errors import DataError
from shotpick.examples import Example, distinct
from shotpick.keying import Keyer
from shotpick.limits import MAX_SHOTS
from shotpick.origin import Origin
from shotpick.policy import KnnPolicy, OnnxPolicy, PolicySpec
from shotpick.pool import Segment
from shotpick.progress import SILENT, Progress
from shotpick.reading import origin_of
from shotpick.template import Template
from shotpick.tokens import TokenCounter

_CHUNK = 2048


@dataclass(frozen=True)
class Model:
    """All of a bundle but its examples. Without a `policy`, it is nearest neighbours."""

    template: Template
    encoder: EncoderFiles
    policy: PolicySpec | None = None
    policy_files: Mapping[str, bytes] = field(default_factory=dict)
    llm_tokenizer: bytes | None = None

    def open(self, device: Device = "cpu") -> Keyer:
        encoder = Encoder(self.encoder, device)
        policy = (
            OnnxPolicy(self.policy, self.policy_files, device)
            if self.policy
            else KnnPolicy(encoder.dimension)
        )
        return Keyer(self.template, encoder, policy, TokenCounter(self.llm_tokenizer))


def write_bundle(
    out: Path,
    model: Model,
    examples: Iterable[Example],
    *,
    max_shots: int,
    training: dict[str, Any] | None = None,
    origin: Origin | None = None,
    device: Device = "cpu",
    progress: Progress = SILENT,
) -> Manifest:
    """Key the examples, a chunk at a time, and replace `out` once everything is on disk."""
    if not 1 <= max_shots <= MAX_SHOTS:
        raise DataError(f"max_shots is {max_shots}; it must be from 1 to {MAX_SHOTS}")
    keyer = model.open(device)
    total = len(examples) if isinstance(examples, Sized) else None
    with staged(out) as folder, progress.stage("Indexing examples", total) as advance:
        parts = []
        with (folder / names.EXAMPLES).open("w", encoding="utf-8", newline="\n") as file:
            rows = distinct(examples)
            while chunk := list(islice(rows, _CHUNK)):
                if keyer.template.fields is None:
                    keyer = replace(keyer, template=keyer.template.fitted(chunk[0]))
                parts.append(replace(keyer.segment(chunk), examples=()))
                file.writelines(example.model_dump_json() + "\n" for example in chunk)
                advance(len(chunk))
        if not parts:
            raise DataError("a bundle needs at least one example")
        pool = Segment.joined(parts)
        np.save(folder / names.KEYS, pool.keys)
        np.save(folder / names.FACTS, pool.facts)
        np.save(folder / names.TAGS, pool.tags)
        files = {names.ENCODER: model.encoder.graph, names.TOKENIZER: model.encoder.tokenizer}
        if model.llm_tokenizer:
            files[names.LLM_TOKENIZER] = model.llm_tokenizer
        for name, content in {**files, **model.policy_files}.items():
            (folder / name).write_bytes(content)
        manifest = Manifest(
            max_shots=max_shots,
            pool_size=len(pool.keys),
            template=keyer.template,
            encoder=model.encoder.spec,
            policy=keyer.policy.spec,
            training=training,
            origin=origin or origin_of(examples),
            files={path.name: _sha256(path) for path in sorted(folder.iterdir())},
        )
        return write_manifest(folder, manifest)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
