"""Set selection by coverage of the query (Gupta et al., 2023). Neither method consults the LLM."""

from abc import abstractmethod

import bm25s
import numpy as np

from shotpick import Example
from shotpick.encoders import fetch_encoder
from shotpick.encoders.transformer import TransformerEncoder
from shotpick.pool.segment import CONTENT, QUERY
from shotpick.prompts.embedding import embedded
from shotpick.runtime.arrays import Floats
from shotpick_training.evaluation.methods.base import Method
from shotpick_training.scoring.metrics import WORD

_LONGEST_GRAM = 4


class _Coverage(Method):
    """Adds the example that most raises the query's total credit, and resets when none does."""

    needs_words = True

    @abstractmethod
    def credits(self, text: str) -> Floats:
        """Score how well each example covers each aspect of the query, as (aspects, pool)."""

    def text(self, example: Example) -> str:
        return embedded(self.setup.selector.manifest.template, example.input)

    def select(self, query: Example) -> list[Example]:
        credits, pool = self.credits(self.text(query)), self.setup.pool
        facts = self.setup.selector.pool.facts[:, self.setup.selector.pool.alive]
        open_rows = facts[QUERY] != query.question_hash
        covered = nothing = np.zeros((len(credits), 1), np.float32)
        shown: list[Example] = []
        while len(shown) < self.setup.shots and open_rows.any():
            gains = np.where(open_rows, np.maximum(credits - covered, 0).sum(0), -1)
            if gains.max() <= 0 and covered is not nothing:
                covered = nothing
                continue
            row = int(gains.argmax())
            covered = np.maximum(covered, credits[:, row, None])
            open_rows &= facts[CONTENT] != facts[CONTENT, row]
            shown.append(pool[row])
        return shown[::-1]


class SetBsr(_Coverage):
    """Picks examples that together cover the query's tokens.

    An aspect is a token of the query, credited with its best cosine to a token of the input.
    """

    def configure(self) -> None:
        encoder = self.setup.knn.model.encoder
        if not isinstance(encoder, TransformerEncoder):
            encoder = TransformerEncoder(fetch_encoder())
        self._tokens = encoder.token_vectors
        vectors = [self._tokens(self.text(example)) for example in self.setup.pool]
        self._starts = np.cumsum([0, *map(len, vectors[:-1])])
        self._vectors = np.concatenate(vectors)

    def credits(self, text: str) -> Floats:
        return np.maximum.reduceat(self._tokens(text) @ self._vectors.T, self._starts, axis=1)


class SetBm25(_Coverage):
    """Picks examples that together cover the query's phrases.

    An aspect is a run of up to four of the query's words, credited with its BM25 score.
    """

    def configure(self) -> None:
        self._index = bm25s.BM25()
        self._index.index([_grams(self.text(e)) for e in self.setup.pool], show_progress=False)

    def credits(self, text: str) -> Floats:
        return np.array([self._index.get_scores([gram]) for gram in dict.fromkeys(_grams(text))])


def _grams(text: str) -> list[str]:
    words = WORD.findall(text.casefold()) or [text]
    sizes = range(1, _LONGEST_GRAM + 1)
    return [" ".join(words[i : i + n]) for n in sizes for i in range(len(words) - n + 1)]
