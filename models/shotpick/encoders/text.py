"""The part that encoders of text share: tokens, cut to a window."""

from abc import abstractmethod
from collections.abc import Sequence

from shotpick.encoders.base import Encoder, EncoderFiles
from shotpick.prompts.tokens import load_tokenizer
from shotpick.runtime.arrays import Floats


class TextEncoder(Encoder):
    def __init__(self, files: EncoderFiles) -> None:
        self.spec = files.spec
        self.tokenizer = load_tokenizer(files.preprocessor)

    def tokenize(self, text: str) -> tuple[list[int], bool]:
        """Token ids within the encoder's window, and whether any were cut off."""
        encoding = self.tokenizer.encode(text)
        ids, window = encoding.ids or [0], self.spec.max_tokens
        if len(ids) <= window:
            return ids, False
        closing = ids[-1:] if encoding.special_tokens_mask[-1] else []
        return ids[: window - len(closing)] + closing, True

    def embed(self, items: Sequence[str]) -> tuple[Floats, list[bool]]:
        tokenized = [self.tokenize(text) for text in items]
        return self.encode_tokens([ids for ids, _ in tokenized]), [cut for _, cut in tokenized]

    @abstractmethod
    def encode_tokens(self, sequences: Sequence[list[int]]) -> Floats:
        """A vector for each sequence of token ids."""
