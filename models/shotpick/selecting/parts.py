"""Sparse features: the parts that an output is built from, and the phrases and words of an input.

An output's *units* are its words and punctuation, with what is copied from the input masked: an
LLM can copy a name itself, and needs to see where it goes. Its *shape* is all its units in order.
Its *parts* are the runs of one to three of them, with punctuation and without.
"""

import json
import re
import zlib
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from shotpick.runtime.arrays import Floats
from shotpick.schema.contexts import HIDDEN

MAX_PARTS, MAX_PHRASES = 96, 64
"""Kept for one example or query: the rarest, since those say the most."""
MAX_WORDS = 32
"""An input's first pieces are kept in order too."""
KINDS = 6
"""A piece is stored as its phrase number times this, plus its `_kind`."""
QUERY_WIDTH = MAX_PHRASES + MAX_WORDS
WIDTH = 1 + MAX_PARTS + QUERY_WIDTH
"""An example's features: a hash of its shape, its parts, phrases and words. 0 is padding."""
UNKNOWN_WORDS = 1024
"""Words that training never saw share this many numbers, so that they still match each other."""
COPIED = "\0"

# One letter of a script without spaces, a word, or a punctuation.
_PIECE = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|\w+|[^\w\s]+")
_MAX_PIECES, _MAX_CHARS = 512, 32_768


class Unit(NamedTuple):
    """One word or sign of an answer, or one span that it copies from the question."""

    text: str
    end: int
    """Where in the output it ends."""


def pieces(text: str) -> list[str]:
    """Split the start of a text into words, punctuation, and letters of unspaced scripts."""
    return _PIECE.findall(text, 0, _MAX_CHARS)[:_MAX_PIECES]


def is_word(piece: str) -> bool:
    return piece[0].isalnum() or piece[0] == "_"


def units(question: str, answer: str, kept: Container[str]) -> list[Unit]:
    """Split an answer into units. Words in `kept` are the outputs' own, and are never masked.

    An answer with its context's names hidden keeps only its keywords: under another schema, the
    number of names and the signs between them would differ too.
    """
    asked, found = {*pieces(question.casefold())}, list[Unit]()
    for match in islice(_PIECE.finditer(answer), _MAX_PIECES):
        piece = match[0].casefold()
        if piece in asked and piece not in kept and is_word(piece):
            if len(found) > 1 and found[-2].text == COPIED and found[-1].text in asked:
                found.pop()  # What stands between two copied words is part of the copy.
            if found and found[-1].text == COPIED:
                found.pop()
            piece = COPIED
        found.append(Unit(piece, match.end()))
    if HIDDEN in answer:
        return [unit for unit in found if unit.text.isalpha() and HIDDEN not in unit.text]
    return found


def runs(items: Sequence[str]) -> list[str]:
    """Return the distinct runs of one to three items, the two ends included."""
    framed = ["^", *items, "$"]
    found = [
        *items,
        *(" ".join(framed[i : i + n]) for n in (2, 3) for i in range(len(framed) - n + 1)),
    ]
    return list(dict.fromkeys(found))


def of_shape(shape: Sequence[str]) -> list[str]:
    """List a shape's parts. Runs without punctuation show which JSON key follows which."""
    words = [unit for unit in shape if unit == COPIED or is_word(unit)]
    return list(dict.fromkeys([*runs(words), *runs(shape)]))


def phrases(question: str, common: Container[str]) -> list[str]:
    """Return its words, and its runs with names and rare words replaced by their kind."""
    words = [piece for piece in pieces(question) if is_word(piece)]
    folded, pattern = [word.casefold() for word in words], list[str]()
    for word, plain in zip(words, folded, strict=True):
        kind = "<0>" if word[0].isdigit() else "<A>" if word[0].isupper() else "<a>"
        if plain in common or pattern[-1:] != [kind]:
            pattern.append(plain if plain in common else kind)
    return list(dict.fromkeys([*folded, *runs(pattern)]))


@dataclass(frozen=True)
class Vocabulary:
    """The words, parts and phrases that a composing policy knows.

    `parts` and `phrases` are in order of frequency, and numbered from 1.
    """

    kept: list[str]
    common: list[str]
    parts: list[str]
    phrases: list[str]

    FILE = "vocabulary.json"

    def to_bytes(self) -> bytes:
        return json.dumps([self.kept, self.common, self.parts, self.phrases]).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Vocabulary":
        return cls(*json.loads(content))

    def units(self, question: str, answer: str) -> list[Unit]:
        return units(question, answer, self._kept)

    def of_queries(self, questions: Sequence[str]) -> Floats:
        """Number each query's phrases, and then its words. Floats can stand beside an embedding."""
        words = np.zeros((len(questions), MAX_WORDS), np.float32)
        for line, question in zip(words, questions, strict=True):
            found = pieces(question)[:MAX_WORDS]
            line[: len(found)] = [
                KINDS * self._phrases.get(piece.casefold(), 0) + _kind(piece) for piece in found
            ]
        numbers = _padded(map(self._phrase_numbers, questions), len(questions), MAX_PHRASES)
        return np.hstack([numbers, words])

    def of_examples(self, questions: Sequence[str], answers: Sequence[str]) -> Floats:
        shapes = [
            [u.text for u in self.units(*pair)] for pair in zip(questions, answers, strict=True)
        ]
        hashes = [[1 + zlib.crc32(" ".join(shape).encode()) % 2**23] for shape in shapes]
        parts = ({self._parts.get(part, 0) for part in of_shape(shape)} for shape in shapes)
        count = len(shapes)
        return np.hstack(
            [
                _padded(hashes, count, 1),
                _padded(parts, count, MAX_PARTS),
                self.of_queries(questions),
            ]
        )

    def _phrase_numbers(self, question: str) -> set[int]:
        known, first_unknown = self._phrases, len(self.phrases) + 1
        return {
            known.get(phrase) or first_unknown + zlib.crc32(phrase.encode()) % UNKNOWN_WORDS
            for phrase in phrases(question, self._common)
            if phrase in known or " " not in phrase
        }

    @cached_property
    def _kept(self) -> set[str]:
        return set(self.kept)

    @cached_property
    def _common(self) -> set[str]:
        return set(self.common)

    @cached_property
    def _parts(self) -> dict[str, int]:
        return {part: number for number, part in enumerate(self.parts, 1)}

    @cached_property
    def _phrases(self) -> dict[str, int]:
        return {phrase: number for number, phrase in enumerate(self.phrases, 1)}


def _kind(piece: str) -> int:
    """Number a piece from 1: punctuation, a number, in capitals, capitalised, or plain."""
    kinds = (not is_word(piece), piece[0].isdigit(), piece.isupper(), piece[0].isupper(), True)
    return 1 + kinds.index(True)


def _padded(rows: Iterable[Iterable[int]], count: int, width: int) -> Floats:
    table = np.zeros((count, width), np.float32)
    for line, numbers in zip(table, rows, strict=True):
        rarest = sorted(numbers, reverse=True)[:width]
        line[: len(rarest)] = rarest
    return table
