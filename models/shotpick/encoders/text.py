"""The part that encoders of text share: tokens, cut to a window."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain

import numpy as np
from tokenizers import Encoding, Tokenizer
from tokenizers.models import WordPiece
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

from shotpick.encoders.base import Encoder, EncoderFiles, unit_length
from shotpick.prompts.tokens import load_tokenizer
from shotpick.runtime.arrays import Floats

_CHARS_PER_TOKEN = 24  # More than any text needs. A tokenizer takes 500 bytes for each character.
_REMEMBERED_WORDS, _LONGEST_WORD = 20_000, 40


def unread_letters(encoding: Encoding) -> int:
    """Count the characters of a text that became the unknown token."""
    spans = zip(encoding.tokens, encoding.offsets, strict=True)
    return sum(end - start for token, (start, end) in spans if token in ("[UNK]", "<unk>"))


def _ids_alone(tokenizer: Tokenizer, word: str) -> list[int]:
    ids: list[int] = tokenizer.encode(word, add_special_tokens=False).ids
    return ids


class TextEncoder(Encoder):
    """An encoder of text. It reads a long text in windows, and averages their vectors."""

    def __init__(self, files: EncoderFiles) -> None:
        self.spec = files.spec
        self.tokenizer = load_tokenizer(files.preprocessor)
        # BERT's tokenizer reads each word alone, so a word that was met before costs a look-up.
        parts = self.tokenizer.model, self.tokenizer.pre_tokenizer, self.tokenizer.normalizer
        self._by_word = all(map(isinstance, parts, (WordPiece, BertPreTokenizer, BertNormalizer)))
        frame = self.tokenizer.encode("a")
        first, last = frame.special_tokens_mask[0], frame.special_tokens_mask[-1]
        self.opening, self.closing = frame.ids[:first], frame.ids[len(frame.ids) - last :]
        self._by_word &= sum(frame.special_tokens_mask) == first + last
        self._word_ids = lru_cache(_REMEMBERED_WORDS)(partial(_ids_alone, self.tokenizer))

    def tokenize(self, text: str) -> tuple[list[int], bool]:
        """Return the token ids that fit the encoder's window, and whether any were cut off."""
        windows, cut = self._windows(text, 1)
        return windows[0], cut

    def unread_share(self, item: str) -> float:
        if item.isascii():
            return 0.0
        text = item[: _CHARS_PER_TOKEN * self.spec.max_tokens]
        return unread_letters(self.tokenizer.encode(text)) / max(1, len("".join(text.split())))

    def embed(self, items: Sequence[str]) -> tuple[Floats, list[bool]]:
        tokenized = [self._windows(text, self.spec.windows) for text in items]
        pieces = [ids for windows, _ in tokenized for ids in windows]
        vectors = self.encode_tokens(pieces)
        if len(pieces) > len(items):
            counts = np.array([len(windows) for windows, _ in tokenized])
            starts, lengths = (
                counts.cumsum() - counts,
                np.array([[len(p)] for p in pieces], np.float32),
            )
            averaged = unit_length(np.add.reduceat(vectors * lengths, starts))
            vectors = np.where(counts[:, None] > 1, averaged, vectors[starts])
        return vectors, [cut for _, cut in tokenized]

    def _windows(self, text: str, most: int) -> tuple[list[list[int]], bool]:
        room = _CHARS_PER_TOKEN * most * self.spec.max_tokens
        text, clipped = self.spec.prefix + text[:room], len(text) > room
        ids = self._ids(text.lower() if self.spec.lowercase else text) or [0]
        if len(ids) <= (window := self.spec.max_tokens):
            return [ids], clipped
        opening, closing = self.opening, self.closing
        body, room = (
            ids[len(opening) : len(ids) - len(closing)],
            window - len(opening) - len(closing),
        )
        starts = range(0, len(body), room)
        windows = [opening + body[at : at + room] + closing for at in starts[:most]]
        return windows, clipped or len(starts) > most

    def _ids(self, text: str) -> list[int]:
        if self._by_word and text.isascii() and text.isprintable():
            words = text.split()
            if max(map(len, words), default=0) <= _LONGEST_WORD:
                return [*self.opening, *chain(*map(self._word_ids, words)), *self.closing]
        ids: list[int] = self.tokenizer.encode(text).ids
        return ids

    @abstractmethod
    def encode_tokens(self, sequences: Sequence[list[int]]) -> Floats:
        """Return a vector for each sequence of token ids."""
