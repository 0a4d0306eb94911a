"""`manifest.json`: what a bundle holds, and the checksums that prove it whole."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from shotpick.encoders import EncoderSpec
from shotpick.errors import BundleError, DataError, first_problem
from shotpick.pool.index import IndexSpec
from shotpick.predicting.calibration import Calibration
from shotpick.prompts.template import Template
from shotpick.schema.origin import Origin
from shotpick.selecting.policy import PolicySpec
from shotpick.traffic.kinds import Learned
from shotpick.values import digest

FORMAT = 4
"""Earlier bundles open as they are. In formats 1 and 2, the `version` is also the checksum."""

MANIFEST = "manifest.json"
LLM_TOKENIZER = "llm_tokenizer.json"
INT8 = "encoder_int8.onnx"
EXAMPLES = "examples.jsonl"
KEYS = "keys.npy"
FACTS = "facts.npy"
TAGS = "tags.npy"
VECTORS = "vectors.npy"
FEATURES = "features.npy"
INDEX = "index.faiss"
POOL_FILES = {EXAMPLES, KEYS, FACTS, TAGS, VECTORS, FEATURES, INDEX}


class Manifest(BaseModel):
    """Describes a bundle. Through `files`, a hash of its fields covers the whole bundle."""

    format: int = FORMAT
    version: str = ""
    """That hash as the bundle was built."""
    checksum: str | None = None
    """That hash now, if a purge has since taken examples out."""
    max_shots: int
    pool_size: int
    template: Template
    encoder: EncoderSpec
    policy: PolicySpec
    index: IndexSpec = IndexSpec()
    training: dict[str, Any] | None = None
    origin: Origin | None = None
    pinned: list[str] = []
    """The ids of the examples that open every prompt."""
    calibration: Calibration | None = None
    """None if its answers have no `prediction`."""
    learned: Learned | None = None
    """Its kind of call, if `shotpick learn` built it."""
    files: dict[str, str]

    @property
    def needs_masking(self) -> bool:
        """Whether it holds a log that was stored before words were masked."""
        return self.format < 4 and self.template.chat and self.template.values != "kept"

    @property
    def encoder_files(self) -> tuple[str, ...]:
        """The names that the encoder's files may have."""
        return (*self.encoder.file_names, *self.encoder.data_names, INT8)

    @property
    def settings(self) -> dict[str, Any]:
        """The options of `train` that would make such a bundle again.

        What the bundle itself shows settles any that were `auto`, and is all there is to go by for
        one that `index` built or that stores no settings.
        """
        encoder, table = self.encoder, self.encoder.kind == "table"
        found = {
            **(self.training or {}).get("settings", {}),
            "method": self.policy.method
            if self.policy.method in ("lsd", "autoselect-vit")
            else None,
            "max_shots": self.max_shots,
            "pinned": len(self.pinned),
            "encoder": f"fast:{encoder.source}" if table else encoder.source,
            "encoder_prompt": encoder.prefix or None,
            "tune_encoder": encoder.tuned and not table,
            "encoder_layers": encoder.layers,
            "precision": "float32" if self.training and INT8 not in self.files else None,
            "picks": {"autoselect": "aim", "autoselect-compose": "compose"}.get(self.policy.method),
            **{name: (self.training or {}).get(name) for name in ("task", "seed", "token_cost")},
        }
        return {name: value for name, value in found.items() if value is not None}


def content_version(fields: dict[str, Any]) -> str:
    """Hash a manifest's JSON as it is stored, so that new fields change no stored version."""
    own = "checksum" if fields.get("checksum") else "version"
    return digest({name: value for name, value in fields.items() if name != own}, 8).hex()


def write_manifest(folder: Path, manifest: Manifest, redacts: str | None = None) -> Manifest:
    """Write a manifest under a new version, or under the one that it `redacts`."""
    fields = manifest.model_dump(mode="json")
    if redacts:
        fields |= {"version": redacts, "checksum": redacts}
    fields["checksum" if redacts else "version"] = content_version(fields)
    (folder / MANIFEST).write_text(json.dumps(fields, indent=2) + "\n")
    return Manifest.model_validate(fields)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        fields = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise BundleError(
            f"{folder} is not a bundle: it has no {MANIFEST}. "
            "Make one with `shotpick train` or `shotpick index`"
        ) from None
    except (OSError, ValueError) as error:
        raise BundleError(f"{path} cannot be read: {error}") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        raise BundleError(f"{path} is not a Shotpick manifest")
    if fields["format"] > FORMAT:
        raise BundleError(
            f"{path} has format {fields['format']}, and this release reads up to {FORMAT}; "
            "upgrade Shotpick"
        )
    if (fields.get("checksum") or fields.get("version")) != content_version(fields):
        raise BundleError(f"{path} was changed after it was written; restore or rebuild the bundle")
    try:
        manifest = Manifest.model_validate(fields)
    except ValidationError as error:
        raise BundleError(f"{path}: {': '.join(first_problem(error))}") from None
    except DataError as error:
        raise BundleError(f"{path}: {error}") from None
    if outside := [name for name in manifest.files if Path(name).name != name]:
        raise BundleError(f"{path} lists {outside[0]!r}, which is outside the bundle")
    return manifest
