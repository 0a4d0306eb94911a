"""The part that encoders of text share: tokens, cut to a window."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from tokenizers import Encoding

from shotpick.encoders.base import Encoder, EncoderFiles, unit_length
from shotpick.prompts.tokens import load_tokenizer
from shotpick.runtime.arrays import Floats

_CHARS_PER_TOKEN = 24  # More than any text needs. A tokenizer takes 500 bytes for each character.


def unread_letters(encoding: Encoding) -> int:
    """Count the characters of a text that became the unknown token."""
    spans = zip(encoding.tokens, encoding.offsets, strict=True)
    return sum(end - start for token, (start, end) in spans if token in ("[UNK]", "<unk>"))


class TextEncoder(Encoder):
    def __init__(self, files: EncoderFiles) -> None:
        self.spec = files.spec
        self.tokenizer = load_tokenizer(files.preprocessor)

    def tokenize(self, text: str) -> tuple[list[int], bool]:
        """Token ids within the encoder's window, and whether any were cut off."""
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
        encoding = self.tokenizer.encode(text.lower() if self.spec.lowercase else text)
        ids, window = encoding.ids or [0], self.spec.max_tokens
        if len(ids) <= window:
            return [ids], clipped
        opening, closing = (
            ids[: encoding.special_tokens_mask[0]],
            ids[len(ids) - encoding.special_tokens_mask[-1] :],
        )
        body, room = (
            ids[len(opening) : len(ids) - len(closing)],
            window - len(opening) - len(closing),
        )
        starts = range(0, len(body), room)
        windows = [opening + body[at : at + room] + closing for at in starts[:most]]
        return windows, clipped or len(starts) > most

    @abstractmethod
    def encode_tokens(self, sequences: Sequence[list[int]]) -> Floats:
        """Return a vector for each sequence of token ids."""
