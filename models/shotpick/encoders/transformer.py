"""An ONNX sentence encoder."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from shotpick.encoders.base import EncoderFiles, unit_length
from shotpick.encoders.text import TextEncoder
from shotpick.errors import EncoderError
from shotpick.runtime.arrays import Floats, Ints
from shotpick.runtime.device import Device, cpu_count, open_graph

POOLED = "sentence_embedding"
"""The output of a graph that pools by itself."""
FIXED_SCALES = "fixed_scales"
"""The metadata key of an int8 graph whose scales do not depend on what it is given."""

_TOKENS_PER_RUN = 1024
_BUCKET_RATIO = 1.25  # Between the longest and the shortest sequence of one run.
_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
# Each takes tokens (B, L, D), and a mask (B, L, 1) that is 0 on the padding.
_POOLINGS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "mean": lambda tokens, mask: (tokens * mask).sum(axis=1),
    "sqrt": lambda tokens, mask: (tokens * mask).sum(axis=1),  # A vector's length does not count.
    "cls": lambda tokens, mask: tokens[:, 0],
    "last": lambda tokens, mask: tokens[np.arange(len(mask)), mask.sum((1, 2)).astype(int) - 1],
    "max": lambda tokens, mask: np.where(mask, tokens, -np.inf).max(axis=1),
    "weighted": lambda tokens, mask: (tokens * mask * mask.cumsum(1)).sum(axis=1),
}


class TransformerEncoder(TextEncoder):
    """Encodes texts with an ONNX transformer. If it has an int8 graph, a CPU runs that."""

    def __init__(self, files: EncoderFiles, device: Device = "cpu") -> None:
        super().__init__(files)
        self._open(files, device)
        self._inputs = {item.name for item in self.session.get_inputs()}
        if unknown := self._inputs - _INPUTS:
            raise EncoderError(
                f"{self.spec.source} is not a sentence encoder: its graph needs {sorted(unknown)}"
            )
        outputs = [item.name for item in self.session.get_outputs()]
        self._output = POOLED if POOLED in outputs else outputs[0]
        # The int8 graphs of bundle format 2 take one scale for all of a run.
        alone = files.int8 and FIXED_SCALES not in self.session.get_modelmeta().custom_metadata_map
        self._tokens_per_run = 1 if alone else _TOKENS_PER_RUN
        self.dimension = self.pooled([self.tokenize("a")[0]]).shape[1]

    def _open(self, files: EncoderFiles, device: Device) -> None:
        self.session = open_graph(
            files.int8 or files.weights,
            "cpu" if files.int8 else device,
            threads=cpu_count(),
            external=dict(zip(self.spec.external, files.data, strict=True)),
        )

    def encode_tokens(self, sequences: Sequence[list[int]]) -> Floats:
        """Embed token sequences. Those of about one length are padded, and share a run."""
        if len(sequences) == 1:
            return unit_length(self.pooled(sequences))
        buckets = defaultdict(list)
        for row, ids in enumerate(sequences):
            buckets[self._bucket(len(ids))].append(row)
        vectors = np.empty((len(sequences), self.dimension), np.float32)
        for length, rows in buckets.items():
            size = self._rows_per_run(length)
            for start in range(0, len(rows), size):
                part = rows[start : start + size]
                vectors[part] = self.pooled([sequences[row] for row in part])
        return unit_length(vectors)

    def _bucket(self, length: int) -> int:
        """Return the most tokens that a sequence of this length may be padded to."""
        if "attention_mask" not in self._inputs:
            return length
        return math.floor(_BUCKET_RATIO ** math.ceil(math.log(length, _BUCKET_RATIO)))

    def _rows_per_run(self, length: int) -> int:
        return max(1, self._tokens_per_run // length)

    def pooled(self, sequences: Sequence[list[int]]) -> Floats:
        """Run the graph once. The vectors are not normalised."""
        shape = self._shape(len(sequences), max(map(len, sequences)))
        if shape == (1, len(sequences[0])):
            ids, mask = np.array([sequences, [[1] * shape[1]]], np.int64)
        else:
            ids, mask = np.zeros((2, *shape), np.int64)
            mask[:, 0] = 1  # A row of nothing but padding would have no mean.
            for row, tokens in enumerate(sequences):
                ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        vectors = self._run(self._feed(ids, mask))
        if vectors.ndim == 3:
            vectors = _POOLINGS[self.spec.pooling](vectors, mask[..., None].astype(np.float32))
        return vectors[: len(sequences)]

    def _shape(self, rows: int, length: int) -> tuple[int, int]:
        return rows, length

    def token_vectors(self, text: str) -> Floats:
        """Return a unit vector for each token, in its context."""
        ids = np.array([self.tokenize(text)[0]], np.int64)
        vectors = np.atleast_2d(self.session.run(None, self._feed(ids, np.ones_like(ids)))[0][0])
        return unit_length(vectors[1:-1] if len(vectors) > 2 else vectors)

    def _feed(self, ids: Ints, mask: Ints) -> dict[str, Ints]:
        feed = {"input_ids": ids}
        if "attention_mask" in self._inputs:
            feed["attention_mask"] = mask
        if "token_type_ids" in self._inputs:
            feed["token_type_ids"] = np.zeros(ids.shape, np.int64)
        if "position_ids" in self._inputs:
            feed["position_ids"] = np.ones_like(ids).cumsum(1) - 1
        return feed

    def _run(self, feed: dict[str, Ints]) -> Floats:
        vectors: Floats = self.session.run([self._output], feed)[0]
        return vectors
