"""The words that are harmless in one application, beyond those in a dictionary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shotpick.errors import DataError
from shotpick.privacy.languages import ENGLISH, is_ordinary
from shotpick.privacy.patterns import found_in
from shotpick.privacy.tokens import TOKEN, UNSPACED, texts_in

ENOUGH_PEOPLE = 4
"""A word of a log is harmless once this many people use it: the speaker and three others."""
_IS_UNSPACED = re.compile(f"[{UNSPACED}]")
_DECLARING = ("name", "enum", "default", "const", "required")


class Harmless:
    """Words that a schema declares, that several people use, or that the operator has spared.

    Args:
        keep: Regular expressions. What they match is never masked.
    """

    def __init__(self, keep: Sequence[str] = ()) -> None:
        try:
            self.spared = [re.compile(pattern) for pattern in keep]
        except re.error as error:
            raise DataError(f"--keep {error.pattern!r} is no regular expression: {error}") from None
        self.declared: set[str] = set()
        """Whole values and their words, in lower case."""
        self._speakers: dict[str, tuple[int, ...]] = {}
        self._private: set[str] = set()

    def declare(self, values: Iterable[Any]) -> "Harmless":
        """Keep these values and their words, such as a pool's labels."""
        for text in (text for value in values for text in texts_in(value)):
            self.declared.update([text.lower(), *_countable(text)])
        return self

    def declare_schema(self, schema: Any) -> "Harmless":
        """Keep the names, the fields and the enums of tools or of a JSON Schema."""
        if isinstance(schema, list | tuple):
            for part in schema:
                self.declare_schema(part)
        elif isinstance(schema, dict):
            named = (schema.get(key) for key in _DECLARING)
            self.declare(value for value in named if not isinstance(value, dict))
            self.declare(fields if isinstance(fields := schema.get("properties"), dict) else ())
            self.declare_schema([*schema.values()])
        return self

    def count(self, speaker: int, values: Iterable[Any]) -> None:
        """Note the words of one conversation. Those of one speaker count only once."""
        text = "\n".join({text: None for value in values for text in texts_in(value)})
        for _, value in found_in(text):
            self._private.update(w for w in _countable(value) if not is_ordinary(w, ENGLISH))
        for word in _countable(text):
            known = self._speakers.get(word, ())
            if len(known) < ENOUGH_PEOPLE and speaker not in known:
                self._speakers[word] = (*known, speaker)

    def __contains__(self, word: str) -> bool:
        """Tell whether a word in lower case is harmless."""
        return word in self.declared or self.is_shared(word)

    def is_shared(self, word: str) -> bool:
        """Tell whether a word in lower case is harmless because enough people use it."""
        return len(self._speakers.get(word, ())) == ENOUGH_PEOPLE and word not in self._private


def stretches(run: str) -> Iterator[tuple[int, str]]:
    """Yield the overlapping stretches of an unspaced run that are counted in place of words."""
    size = 3 if run[0] >= "\u3040" else 6  # Thai needs several letters for one syllable.
    return ((start, run[start : start + size]) for start in range(max(1, len(run) - size + 1)))


def _countable(text: str) -> set[str]:
    words = {*TOKEN.findall(text)}
    runs = () if text.isascii() else [*filter(_IS_UNSPACED.match, words)]
    shorter = {stretch for run in runs for _, stretch in stretches(run)}
    return {*map(str.lower, words.difference(runs))} | shorter
