"""AutoSelect's encoder: a text is the matrix of its tokens' embeddings."""

from collections.abc import Sequence

import numpy as np

from shotpick.encoders.base import EncoderFiles, unit_length
from shotpick.encoders.table import TableEncoder
from shotpick.runtime.arrays import Floats


class MatrixEncoder(TableEncoder):
    """Encodes a text as the flattened matrix of its tokens' vectors, padded with zeros."""

    chunk = 64

    def __init__(self, files: EncoderFiles) -> None:
        super().__init__(files)
        self.dimension = self.spec.max_tokens * self.table.shape[1]

    def encode_tokens(self, sequences: Sequence[list[int]]) -> Floats:
        matrices = np.zeros((len(sequences), self.spec.max_tokens, self.table.shape[1]), np.float32)
        for matrix, ids in zip(matrices, sequences, strict=True):
            matrix[: len(ids)] = self.table[ids]
        return unit_length(matrices.reshape(-1, self.dimension))
