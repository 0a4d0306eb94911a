"""Counting the tokens that a demonstration adds to a prompt."""

import re
from collections.abc import Sequence

from tokenizers import Tokenizer

_PIECE = re.compile(r"[A-Z]?[a-z]{1,3}|[^ ]| (?![A-Za-z])", re.DOTALL)


def estimate_tokens(text: str) -> int:
    """Estimate a text's tokens. It errs high for natural text in any script.

    Three ASCII letters count as one token, as does any other ASCII character but a space before
    a word. Each UTF-8 byte outside ASCII counts as one, the worst that byte-level BPE can do.
    """
    return len(_PIECE.findall(text)) + len(text.encode()) - len(text)


def load_tokenizer(definition: bytes) -> Tokenizer:
    """Load a tokenizer that neither pads nor cuts, and reads special tokens as plain text."""
    tokenizer = Tokenizer.from_buffer(definition)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return tokenizer


class TokenCounter:
    """Counts with an LLM's `tokenizer.json` when given one, and else estimates."""

    def __init__(self, definition: bytes | None = None) -> None:
        self.definition = definition
        self._tokenizer: Tokenizer | None = None

    def count(self, texts: Sequence[str]) -> list[int]:
        if self.definition is None:
            return [estimate_tokens(text) for text in texts]
        if self._tokenizer is None:  # Only edits need it, so a server rarely pays its memory.
            self._tokenizer = load_tokenizer(self.definition)
        return [_count(self._tokenizer, text) for text in texts]


def _count(tokenizer: Tokenizer, text: str) -> int:
    """Count one text at a time, since an encoding takes hundreds of bytes for each token."""
    # The letter stands for the text that follows: a trailing blank line splits otherwise.
    (encoding,) = tokenizer.encode_batch([text + "A"], add_special_tokens=False)
    return sum(start < len(text) for start, _ in encoding.offsets)
