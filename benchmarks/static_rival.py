"""The strongest simple rival for speed: nearest neighbours on model2vec, with FAISS."""

from collections.abc import Sequence
from pathlib import Path

import faiss
from model2vec import StaticModel

from shotpick import Example
from shotpick.encoders import DEFAULT_ENCODER


class StaticKnn:
    """Distilled from the same MiniLM as `--encoder fast`, with model2vec's own defaults."""

    def __init__(self, pool: Sequence[Example], folder: Path) -> None:
        if not folder.exists():
            from model2vec.distill import distill

            distill(DEFAULT_ENCODER).save_pretrained(folder)
        self._pool, self._model = pool, StaticModel.from_pretrained(folder, normalize=True)
        vectors = self._model.encode([example.input for example in pool]).astype("float32")
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(vectors)

    def select(self, query: str) -> list[Example]:
        rows = self._index.search(self._model.encode([query]).astype("float32"), 4)[1][0]
        return [self._pool[row] for row in reversed(rows)]
