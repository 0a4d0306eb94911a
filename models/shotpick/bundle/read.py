"""Reading a bundle. Each file is checked as it is read, and never read again afterwards."""

import hashlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shotpick.bundle import manifest as names
from shotpick.bundle.manifest import read_manifest
from shotpick.bundle.stored import StoredExamples
from shotpick.bundle.write import Model
from shotpick.encoders import EncoderFiles
from shotpick.errors import BundleError
from shotpick.policy import OnnxPolicy
from shotpick.pool import Segment

_REMEDY = "copy or build the bundle again"


class Bundle:
    """A bundle's folder. `model` and `segment` between them check every file in it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)

    def model(self) -> Model:
        manifest = self.manifest
        pool_files = (names.EXAMPLES, names.KEYS, names.FACTS, names.TAGS)
        trained = manifest.policy.method != "knn"
        needed = [names.ENCODER, names.TOKENIZER, *(OnnxPolicy.GRAPHS if trained else ())]
        files = {name: self.read(name) for name in {*needed, *manifest.files} - {*pool_files}}
        return Model(
            template=manifest.template,
            encoder=EncoderFiles(
                manifest.encoder, files.pop(names.ENCODER), files.pop(names.TOKENIZER)
            ),
            llm_tokenizer=files.pop(names.LLM_TOKENIZER, None),
            policy=manifest.policy if trained else None,
            policy_files=files,
        )

    def segment(self) -> Segment:
        size = self.manifest.pool_size
        examples = StoredExamples(self.read(names.EXAMPLES))
        keys, facts, tags = map(self._array, (names.KEYS, names.FACTS, names.TAGS))
        self._expect(names.EXAMPLES, "examples", len(examples), size)
        self._expect(names.KEYS, "keys", keys.shape, (size, self.manifest.policy.key_size))
        self._expect(names.FACTS, "facts", facts.shape, (5, size))
        return Segment(examples, keys, facts, tags)

    def read(self, name: str) -> bytes:
        path = self.folder / name
        try:
            content = path.read_bytes()
        except OSError as error:
            raise BundleError(f"{path} cannot be read ({error.strerror}); {_REMEDY}") from None
        if hashlib.sha256(content).hexdigest() != self.manifest.files.get(name):
            raise BundleError(f"{path} is cut off or changed: its checksum is wrong; {_REMEDY}")
        return content

    def _array(self, name: str) -> NDArray[Any]:
        try:
            array: NDArray[Any] = np.load(io.BytesIO(self.read(name)), allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise BundleError(f"{self.folder / name} is not an array: {error}") from None
        return array

    def _expect(self, name: str, what: str, found: object, wanted: object) -> None:
        if found != wanted:
            raise BundleError(
                f"{self.folder / name} holds {found} {what}, but the manifest says {wanted}; "
                + _REMEDY
            )
