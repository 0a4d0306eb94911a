"""An encoder that is only a table of token vectors."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shotpick.encoders.base import EncoderFiles, unit_length
from shotpick.encoders.text import TextEncoder
from shotpick.runtime.arrays import Floats


def table_bytes(table: NDArray[np.floating]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, table)
    return buffer.getvalue()


class TableEncoder(TextEncoder):
    """Encodes a text as the sum of its tokens' vectors.

    Runs on the CPU whatever the device: a look-up is quicker than a copy to a GPU.
    """

    def __init__(self, files: EncoderFiles) -> None:
        super().__init__(files)
        self.table: Floats = np.load(io.BytesIO(files.weights), allow_pickle=False)
        self.dimension = self.table.shape[1]

    def encode_tokens(self, sequences: Sequence[list[int]]) -> Floats:
        vectors = np.empty((len(sequences), self.dimension), np.float32)
        for row, ids in enumerate(sequences):
            np.add.reduce(self.table.take(ids, 0), out=vectors[row])
        return unit_length(vectors)
