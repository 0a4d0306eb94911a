"""Writing a bundle."""

import hashlib
import mmap
from collections.abc import Iterable, Sequence, Sized
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from shotpick.bundle import manifest as names
from shotpick.bundle.arrays import growing_array, halve, view_array
from shotpick.bundle.calibrating import calibrated
from shotpick.bundle.effort import approximate_index
from shotpick.bundle.manifest import Manifest, write_manifest
from shotpick.bundle.model import Model
from shotpick.bundle.publish import staged
from shotpick.errors import DataError
from shotpick.limits import MAX_SHOTS
from shotpick.model import LoadedModel
from shotpick.pool import Pool, Segment
from shotpick.pool.approximate import HUGE_POOL, IndexChoice, choose_kind
from shotpick.pool.index import Index, IndexSpec
from shotpick.pool.stored import StoredExamples
from shotpick.progress import SILENT, Progress
from shotpick.prompts.template import Template
from shotpick.reading import origin_of
from shotpick.runtime.device import Device
from shotpick.schema.examples import Example, distinct
from shotpick.schema.origin import Origin
from shotpick.selecting.policy import KnnPolicy
from shotpick.traffic.kinds import Learned


def write_bundle(
    out: Path,
    model: Model,
    examples: Iterable[Example],
    *,
    max_shots: int,
    training: dict[str, Any] | None = None,
    origin: Origin | None = None,
    index: IndexChoice = "auto",
    device: Device = "cpu",
    progress: Progress = SILENT,
    pinned: Sequence[str] = (),
    may_be_empty: bool = False,
    redacts: str | None = None,
    unseen: Sequence[Example] | None = None,
    learned: Learned | None = None,
) -> Manifest:
    """Key the examples, a chunk at a time, and replace `out` once everything is on disk.

    With `redacts`, the version in `out` is overwritten: it keeps that name, and no copy is kept.
    Predictions are calibrated on the `unseen` rows. Plain nearest neighbours need none.
    """
    if not 1 <= max_shots <= MAX_SHOTS:
        raise DataError(f"max_shots is {max_shots}; it must be from 1 to {MAX_SHOTS}")
    loaded = model.open(device)
    with staged(out, redacts) as folder:
        template, base = _write_pool(folder, loaded, examples, progress)
        loaded = replace(loaded, template=template)
        if not (len(base.keys) or may_be_empty):
            raise DataError("a bundle needs at least one example")
        searches = (model.policy.targets or max_shots) if model.policy else 1
        spec = IndexSpec(choose_kind(index if len(base.keys) else "flat", base.keys, searches))
        search = Index.in_place(base.keys, loaded.policy.spec.metric)
        if spec.kind != "flat":
            base = _halved(folder, base, loaded) if len(base.keys) >= HUGE_POOL else base
            built, spec = approximate_index(
                spec.kind, base, loaded, max_shots, unseen or (), progress
            )
            search = Index(built, spec)
            progress.note(f"Index: {spec.kind}; {spec.agreement:.1%} of picks are exact search's")
            with (folder / names.INDEX).open("wb") as file:
                faiss.write_index(built, faiss.PyCallbackIOWriter(file.write))
        encoder, calibration = model.encoder, model.calibration
        if unseen or not (calibration or training or redacts or model.policy):
            pool = Pool(base, loaded.policy.spec.metric, index=search)
            calibration = calibrated(loaded, pool, unseen, (training or {}).get("task"))
        files = dict(
            zip(encoder.spec.file_names, (encoder.weights, encoder.preprocessor), strict=True)
        )
        files |= zip(encoder.spec.data_names, encoder.data, strict=True)
        if encoder.int8:
            files[names.INT8] = encoder.int8
        if model.llm_tokenizer:
            files[names.LLM_TOKENIZER] = model.llm_tokenizer
        for name, content in {**files, **model.policy_files}.items():
            (folder / name).write_bytes(content)
        manifest = Manifest(
            max_shots=max_shots,
            pool_size=len(base.keys),
            template=template,
            encoder=encoder.spec,
            policy=loaded.policy.spec,
            index=spec,
            training=training,
            origin=origin or origin_of(examples),
            pinned=list(pinned),
            calibration=calibration,
            learned=learned,
            files={path.name: _sha256(path) for path in sorted(folder.iterdir())},
        )
        return write_manifest(folder, manifest, redacts)


def _write_pool(
    folder: Path, loaded: LoadedModel, examples: Iterable[Example], progress: Progress
) -> tuple[Template, Segment]:
    """Write the pool's files. Return the fitted template, and the pool as it lies on disk."""
    total = len(examples) if isinstance(examples, Sized) else None
    rows, parts, trained = distinct(examples), [], not isinstance(loaded.policy, KnnPolicy)
    with (
        progress.stage("Indexing examples", total) as advance,
        (folder / names.EXAMPLES).open("w", encoding="utf-8", newline="\n") as file,
        growing_array(folder / names.KEYS, loaded.policy.spec.key_size) as add_keys,
        growing_array(folder / names.VECTORS, loaded.encoder.dimension) as add_vectors,
        growing_array(folder / names.FEATURES, loaded.policy.features.width) as add_features,
    ):
        while chunk := list(islice(rows, loaded.encoder.chunk)):
            if loaded.template.fields is None:
                loaded = replace(loaded, template=loaded.template.fitted(chunk[0]))
            part = loaded.segment(chunk)
            add_keys(part.keys)
            if trained:
                add_vectors(part.vectors)
            add_features(part.features)
            nothing = np.empty((len(chunk), 0), np.float32)
            parts.append(replace(part, examples=(), keys=nothing, vectors=nothing, sparse=None))
            file.writelines(example.model_dump_json() + "\n" for example in chunk)
            advance(len(chunk))
    if not trained:  # Its keys are its vectors.
        (folder / names.VECTORS).unlink()
    if not (scoring := loaded.policy.features.stored):
        (folder / names.FEATURES).unlink()
    joined = Segment.joined(parts or [Segment.of([], np.empty((0, 0), np.float32), [])])
    np.save(folder / names.FACTS, joined.facts)
    np.save(folder / names.TAGS, joined.tags)
    return loaded.template, replace(
        joined,
        examples=StoredExamples(_mapped(folder / names.EXAMPLES)),
        keys=view_array(_mapped(folder / names.KEYS)),
        vectors=view_array(_mapped(folder / (names.VECTORS if trained else names.KEYS))),
        sparse=view_array(_mapped(folder / names.FEATURES)) if scoring else None,
    )


def _halved(folder: Path, base: Segment, model: LoadedModel) -> Segment:
    """Store a pool's vectors in half precision, and its keys too unless that would blur a flag."""
    flags, keys = base.keys[:, -1], base.keys
    if not model.policy.spec.targets or np.allclose(flags.astype(np.float16), flags, 1e-5, 0):
        halve(folder / names.KEYS, keys)
        keys = view_array(_mapped(folder / names.KEYS))
    if not (path := folder / names.VECTORS).exists():
        return replace(base, keys=keys, vectors=keys)
    halve(path, base.vectors)
    return replace(base, keys=keys, vectors=view_array(_mapped(path)))


def _mapped(path: Path) -> mmap.mmap | bytes:
    if not path.stat().st_size:
        return b""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
