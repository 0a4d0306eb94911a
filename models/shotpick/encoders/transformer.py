"""An ONNX sentence encoder."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from shotpick.encoders.base import EncoderFiles, unit_length
from shotpick.encoders.text import TextEncoder
from shotpick.errors import EncoderError
from shotpick.runtime.arrays import Floats
from shotpick.runtime.device import Device, cpu_count, open_graph

_TOKENS_PER_RUN = 1024
_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
_POOLINGS: dict[str, Callable[[Floats], Floats]] = {
    "mean": lambda tokens: tokens.sum(axis=1),
    "sqrt": lambda tokens: tokens.sum(axis=1),  # A vector's length does not count.
    "cls": lambda tokens: tokens[:, 0],
    "last": lambda tokens: tokens[:, -1],
    "max": lambda tokens: tokens.max(axis=1),
    "weighted": lambda tokens: np.arange(1, tokens.shape[1] + 1, dtype=np.float32) @ tokens,
}


class TransformerEncoder(TextEncoder):
    def __init__(self, files: EncoderFiles, device: Device = "cpu") -> None:
        super().__init__(files)
        int8 = files.int8 if device == "cpu" else b""
        # Int8 takes one scale for all of a run, so a text must have its run to itself.
        self._tokens_per_run = 1 if int8 else _TOKENS_PER_RUN
        self.session = open_graph(
            int8 or files.weights,
            device,
            threads=cpu_count(),
            external=dict(zip(self.spec.external, files.data, strict=True)),
        )
        self._inputs = {item.name for item in self.session.get_inputs()}
        if unknown := self._inputs - _INPUTS:
            raise EncoderError(
                f"{self.spec.source} is not a sentence encoder: its graph needs {sorted(unknown)}"
            )
        outputs = [item.name for item in self.session.get_outputs()]
        self._output = ["sentence_embedding" if "sentence_embedding" in outputs else outputs[0]]
        self.dimension = self.pooled([self.tokenize("a")[0]]).shape[1]

    def encode_tokens(self, sequences: Sequence[list[int]]) -> Floats:
        """Embed token sequences.

        Only sequences of one length share a run: padding would change the last bits.
        """
        by_length = defaultdict(list)
        for row, ids in enumerate(sequences):
            by_length[len(ids)].append(row)
        vectors = np.empty((len(sequences), self.dimension), np.float32)
        for length, rows in by_length.items():
            size = max(1, self._tokens_per_run // length)
            for start in range(0, len(rows), size):
                part = rows[start : start + size]
                vectors[part] = self.pooled([sequences[row] for row in part])
        return unit_length(vectors)

    def pooled(self, sequences: list[list[int]]) -> Floats:
        """Run the graph once, on sequences of one length. The vectors are not normalised."""
        vectors = self._run(sequences, self._output)
        return _POOLINGS[self.spec.pooling](vectors) if vectors.ndim == 3 else vectors

    def token_vectors(self, text: str) -> Floats:
        """Return a unit vector for each token, in its context."""
        vectors = np.atleast_2d(self._run([self.tokenize(text)[0]], None)[0])
        return unit_length(vectors[1:-1] if len(vectors) > 2 else vectors)

    def _run(self, sequences: list[list[int]], outputs: list[str] | None) -> Floats:
        ids = np.array(sequences, np.int64)
        feed = {"input_ids": ids}
        if "attention_mask" in self._inputs:
            feed["attention_mask"] = np.ones_like(ids)
        if "token_type_ids" in self._inputs:
            feed["token_type_ids"] = np.zeros_like(ids)
        if "position_ids" in self._inputs:
            feed["position_ids"] = np.ones_like(ids).cumsum(1) - 1
        vectors: Floats = self.session.run(outputs, feed)[0]
        return vectors
