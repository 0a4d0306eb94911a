"""Reading a bundle. Each file is checked as it is read, and never read again afterwards."""

import hashlib
import io
import mmap
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import faiss
from numpy.typing import NDArray

from shotpick.bundle import manifest as names
from shotpick.bundle.arrays import view_array
from shotpick.bundle.manifest import read_manifest
from shotpick.bundle.model import Model
from shotpick.encoders import EncoderFiles
from shotpick.errors import BundleError
from shotpick.model import LoadedModel
from shotpick.pool import Pool, Segment
from shotpick.pool.index import Index
from shotpick.pool.stored import StoredExamples
from shotpick.privacy.stored import MaskedExamples
from shotpick.runtime.device import Device
from shotpick.schema.examples import Example
from shotpick.selecting import graphs

_REMEDY = "copy or build the bundle again"
_IN_MEMORY_BYTES = 32 << 20


class Bundle:
    """A bundle's folder. `model` and `pool` between them check every file in it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)
        self._trained = self.manifest.policy.method != "knn"

    def model(self, *, with_encoder: bool = True) -> Model:
        """Read the model's files.

        For an encoder that is open already, its files need only be checked, and stay empty.
        """
        manifest = self.manifest
        unread = () if with_encoder else manifest.encoder_files
        needed = {*manifest.encoder.file_names, *[graphs.KEYS, graphs.START] * self._trained}
        files = {
            name: self.read(name, keep=name not in unread)
            for name in {*needed, *manifest.files} - names.POOL_FILES
        }
        weights, preprocessor = manifest.encoder.file_names
        data = tuple(map(files.pop, manifest.encoder.data_names))
        return Model(
            template=manifest.template,
            encoder=EncoderFiles(
                manifest.encoder,
                files.pop(weights),
                files.pop(preprocessor),
                data,
                files.pop(names.INT8, b""),
            ),
            llm_tokenizer=files.pop(names.LLM_TOKENIZER, None),
            policy=manifest.policy if self._trained else None,
            policy_files=files,
            calibration=manifest.calibration,
        )

    def pool(self, device: Device = "cpu", rekeying: LoadedModel | None = None) -> Pool:
        """Read the pool. With `rekeying`, that model makes its keys anew."""
        size, policy = self.manifest.pool_size, self.manifest.policy
        arrays = names.KEYS, names.FACTS, names.TAGS, *[names.VECTORS] * self._trained
        # Checking and copying is most of a large pool's start-up, so the files go side by side.
        # Arrays are parsed afterwards: numpy does that with `ast`, which is not thread-safe.
        with ThreadPoolExecutor() as threads:
            index = threads.submit(self._index, device)
            lines, *contents = threads.map(self._view, (names.EXAMPLES, *arrays))
        keys, facts, tags, *own = map(self._array, arrays, contents)
        examples, vectors = StoredExamples(lines), own[0] if own else keys
        self._expect(names.EXAMPLES, "examples", len(examples), size)
        self._expect(names.KEYS, "keys", keys.shape, (size, policy.key_size))
        self._expect(names.FACTS, "facts", facts.shape, (5, size))
        self._expect(names.VECTORS, "vectors", len(vectors), size)
        sparse = None
        if names.FEATURES in self.manifest.files:
            sparse = self._array(names.FEATURES, self._view(names.FEATURES))
        shown: Sequence[Example] = examples
        if self.manifest.needs_masking:
            shown = MaskedExamples(examples, self.manifest.template.tools)
        segment = Segment(shown, keys, facts, tags, vectors, sparse)
        if rekeying and size:
            return Pool(rekeying.rekeyed(segment), policy.metric, device)
        return Pool(segment, policy.metric, device, index=index.result())

    def read(self, name: str, *, keep: bool = True) -> bytes:
        try:
            with (self.folder / name).open("rb") as file:
                content = file.read() if keep else b""
                checksum = hashlib.sha256(content) if keep else hashlib.file_digest(file, "sha256")
        except OSError as error:
            raise BundleError(
                f"{self.folder / name} cannot be read ({error.strerror}); {_REMEDY}"
            ) from None
        self._check_sum(name, checksum.hexdigest())
        return content

    def _view(self, name: str) -> bytes | mmap.mmap:
        """Read a file, or map it if it is large.

        A large file stays on disk, as a nameless copy: the original may be overwritten.
        """
        path, checksum = self.folder / name, hashlib.sha256()
        if not path.is_file() or path.stat().st_size <= _IN_MEMORY_BYTES:
            return self.read(name)
        try:
            with path.open("rb") as original, tempfile.TemporaryFile() as copy:
                while block := original.read(1 << 20):
                    checksum.update(block)
                    copy.write(block)
                copy.flush()
                self._check_sum(name, checksum.hexdigest())
                return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise BundleError(
                f"cannot make a working copy of {path} ({error.strerror}); "
                "set TMPDIR to a folder with room for the bundle"
            ) from None

    def _index(self, device: Device) -> Index | None:
        spec = self.manifest.index
        if spec.kind == "flat":
            return None
        content = self._view(names.INDEX)
        if device == "cuda" and spec.kind != "ivf":  # Flat search is quick there.
            return None
        stream = io.BytesIO(content) if isinstance(content, bytes) else content
        try:
            index = faiss.read_index(faiss.PyCallbackIOReader(stream.read))
        except RuntimeError:
            raise BundleError(f"FAISS cannot read {self.folder / names.INDEX}; {_REMEDY}") from None
        self._expect(names.INDEX, "keys", index.ntotal, self.manifest.pool_size)
        return Index(index, spec, device)

    def _array(self, name: str, content: bytes | mmap.mmap) -> NDArray[Any]:
        try:
            return view_array(content)
        except ValueError as error:
            raise BundleError(f"{self.folder / name} is not an array: {error}") from None

    def _check_sum(self, name: str, found: str) -> None:
        if found != self.manifest.files.get(name):
            raise BundleError(
                f"{self.folder / name} is cut off or changed: its checksum is wrong; {_REMEDY}"
            )

    def _expect(self, name: str, what: str, found: object, wanted: object) -> None:
        if found != wanted:
            raise BundleError(
                f"{self.folder / name} holds {found} {what}, but the manifest says {wanted}; "
                + _REMEDY
            )
