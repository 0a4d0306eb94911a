"""The encoder interface, and its stored files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from shotpick.runtime.arrays import Floats

Pooling = Literal["mean", "sqrt", "cls", "max", "last", "weighted"]

_TINY = np.float32(1e-24)
_FILE_NAMES = {
    "transformer": ("encoder.onnx", "tokenizer.json"),
    "table": ("encoder.npy", "tokenizer.json"),
    "matrix": ("encoder.npy", "tokenizer.json"),
    "image": ("encoder.onnx", "preprocessor.json"),
}


@dataclass(frozen=True)
class EncoderSpec:
    """What a manifest records about its encoder."""

    source: str
    pooling: Pooling = "mean"
    max_tokens: int = 256
    tuned: bool = False
    """Its weights are not those that `source` publishes."""
    kind: Literal["transformer", "table", "matrix", "image"] = "transformer"
    prefix: str = ""
    """Put before every text, as some models were trained."""
    lowercase: bool = False
    windows: int = 1
    """A longer text is read in up to this many windows, whose vectors are averaged."""
    external: tuple[str, ...] = ()
    """The files that the graph keeps its weights in, by the names it has for them."""
    layers: int | None = None
    """How many it has left, if it was distilled to fewer."""

    @property
    def file_names(self) -> tuple[str, str]:
        """What a bundle calls the weights and the preprocessor."""
        return _FILE_NAMES[self.kind]

    @property
    def data_names(self) -> list[str]:
        """What a bundle calls the `external` files."""
        return [f"encoder-{number}.data" for number in range(len(self.external))]


@dataclass(frozen=True)
class EncoderFiles:
    """All that is needed to run an encoder, or to put it in a bundle."""

    spec: EncoderSpec
    weights: bytes
    preprocessor: bytes
    data: tuple[bytes, ...] = ()
    """The content of each of `spec.external`."""
    int8: bytes = b""
    """A second graph with 8-bit weights, which CPUs run in place of `weights`."""

    def prompted(self, prefix: str | None) -> "EncoderFiles":
        return self if prefix is None else replace(self, spec=replace(self.spec, prefix=prefix))


class Encoder(ABC):
    """Turns texts or images into unit vectors.

    An item's vector must not depend on the items that come with it.
    """

    spec: EncoderSpec
    dimension: int
    chunk = 2048
    """How many items a long job should embed at a time."""

    @abstractmethod
    def embed(self, items: Sequence[str]) -> tuple[Floats, list[bool]]:
        """Embed each item, and say whether it had to be cut short."""

    def encode(self, items: Sequence[str]) -> Floats:
        """Embed the items. A repeated one is embedded once."""
        unique = {item: row for row, item in enumerate(dict.fromkeys(items))}
        return self.embed(list(unique))[0][[unique[item] for item in items]]

    def unread_share(self, item: str) -> float:
        """Give the share of an item that the encoder has no tokens for."""
        return 0.0

    def encode_outputs(self, texts: Sequence[str]) -> Floats:
        return self.encode(texts)


def unit_length(vectors: Floats) -> Floats:
    """Scale each row to length 1. A row of zeros stays as it is."""
    unit: Floats = vectors / np.sqrt(np.vecdot(vectors, vectors) + _TINY)[:, None]
    return unit
