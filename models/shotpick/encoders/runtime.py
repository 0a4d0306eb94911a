"""Running an ONNX sentence encoder."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shotpick.arrays import Floats
from shotpick.device import Device, cpu_count, open_graph
from shotpick.errors import DeviceError, EncoderError
from shotpick.tokens import load_tokenizer

_TOKENS_PER_RUN = 1024
_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}


@dataclass(frozen=True)
class EncoderSpec:
    """What a manifest records about its encoder."""

    source: str
    pooling: Literal["mean", "cls"] = "mean"
    max_tokens: int = 256
    tuned: bool = False


@dataclass(frozen=True)
class EncoderFiles:
    """An encoder at rest: all that is needed to run it, or to put it in a bundle."""

    spec: EncoderSpec
    graph: bytes
    tokenizer: bytes


class Encoder:
    """Embeds texts. A text's vector does not depend on the texts that come with it."""

    def __init__(self, files: EncoderFiles, device: Device = "cpu") -> None:
        self.spec = files.spec
        try:
            self._tokenizer = load_tokenizer(files.tokenizer)
            self.session = open_graph(files.graph, device, threads=cpu_count())
        except DeviceError:
            raise
        except Exception as error:  # Both libraries raise bare Exceptions.
            raise EncoderError(f"cannot load the encoder {self.spec.source}: {error}") from None
        self._inputs = {item.name for item in self.session.get_inputs()}
        if unknown := self._inputs - _INPUTS:
            raise EncoderError(
                f"{self.spec.source} is not a sentence encoder: its graph needs {sorted(unknown)}"
            )
        outputs = [item.name for item in self.session.get_outputs()]
        self._output = ["sentence_embedding" if "sentence_embedding" in outputs else outputs[0]]
        self.dimension: int = self._run([self.tokenize("a")[0]]).shape[1]

    def tokenize(self, text: str) -> tuple[list[int], bool]:
        """Token ids within the encoder's window, and whether any were cut off."""
        encoding = self._tokenizer.encode(text)
        ids, window = encoding.ids or [0], self.spec.max_tokens
        if len(ids) <= window:
            return ids, False
        closing = ids[-1:] if encoding.special_tokens_mask[-1] else []
        return ids[: window - len(closing)] + closing, True

    def encode(self, texts: Sequence[str]) -> Floats:
        """One unit vector a text."""
        unique = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        vectors = self.encode_tokens([self.tokenize(text)[0] for text in unique])
        return vectors[[unique[text] for text in texts]]

    def encode_tokens(self, sequences: Sequence[list[int]]) -> Floats:
        """Only sequences of one length share a run: padding would change the last bits."""
        by_length = defaultdict(list)
        for row, ids in enumerate(sequences):
            by_length[len(ids)].append(row)
        vectors = np.empty((len(sequences), self.dimension), np.float32)
        for length, rows in by_length.items():
            size = max(1, _TOKENS_PER_RUN // length)
            for start in range(0, len(rows), size):
                part = rows[start : start + size]
                vectors[part] = self._run([sequences[row] for row in part])
        return vectors

    def _run(self, sequences: list[list[int]]) -> Floats:
        ids = np.array(sequences, np.int64)
        feed = {"input_ids": ids}
        if "attention_mask" in self._inputs:
            feed["attention_mask"] = np.ones_like(ids)
        if "token_type_ids" in self._inputs:
            feed["token_type_ids"] = np.zeros_like(ids)
        vectors: Floats = self.session.run(self._output, feed)[0]
        if vectors.ndim == 3:
            vectors = vectors[:, 0] if self.spec.pooling == "cls" else vectors.sum(axis=1)
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        unit: Floats = vectors / np.maximum(norms, 1e-12)[:, None]
        return unit
