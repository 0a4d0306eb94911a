"""The words of a query and their places, which a sentence's vector blurs."""

import re
import zlib
from collections.abc import Iterator
from itertools import pairwise

from shotpick.selecting.parts import pieces

MAX_CUES = 128
"""How many are read from one text."""
_READ_CHARS, _FIELD_CHARS, _REACH = 2000, 40, 12
_DIGITS = re.compile(r"\d+")


def cues(text: str) -> list[int]:
    """Hash a text's words, its pairs of words, and the words around what a short field names."""
    text = text[:_READ_CHARS].casefold()
    words = pieces(_DIGITS.sub("0", text))
    found = [*_around_fields(text)] if "\n" in text else []
    found += ["^ " + " ".join(words[:size]) for size in (1, 2, 3)]
    found += words
    found += map(" ".join, pairwise(words))
    return [*map(zlib.crc32, map(str.encode, dict.fromkeys(found)))]


def _around_fields(text: str) -> Iterator[str]:
    """Yield the words beside a short line's value where another line has it, with their distance.

    In "amount: 5" and "a fee of 5 a month", the words around the second 5 say what it is.
    """
    lines = text.split("\n")
    longest = max(lines, key=len)
    for line in lines[:_REACH]:
        value = line.rpartition(": ")[2].strip()
        if line is longest or not 0 < len(value) <= _FIELD_CHARS:
            continue
        if place := re.search(rf"(?<![\w.,]){re.escape(value)}(?![.,]?\w)", longest):
            before = pieces(_DIGITS.sub("0", longest[: place.start()]))[::-1]
            after = pieces(_DIGITS.sub("0", longest[place.end() :]))
            yield f"={_DIGITS.sub('0', value)}"
            for side, words in (("<", before), (">", after)):
                yield side + " ".join(words[:2])
                for distance, word in enumerate(words[:_REACH]):
                    yield f"{side}{distance.bit_length()} {word}"
                    yield f"{side}{word}"
