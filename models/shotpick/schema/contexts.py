"""Hides the words that a question or an answer takes from its context, such as a schema's names.

What is left is the kind of question, which carries over from one database to another.
"""

import re
from functools import lru_cache

CONTEXT_TAG = "\0context"
"""The key under which a pool finds the examples with a context, as if it were metadata."""
HIDDEN = "\u01c2"
"""The letter that stands for each character of a hidden name in an answer."""

_NAME = re.compile(r"\w+")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_MASKS = re.compile(r"_(?:\s+_)+")
# They shape a question, and happen to stand in names such as `number_of_rooms` too.
_STRUCTURAL = frozenset(
    re.findall(
        r"\w+",
        "a all and any are as at average by count each first for from ha have highest how i in last"
        " least lowest many max maximum min minimum most no not number of on or order per than the"
        " there to total what when where which who with",
    )
)


def masked_question(question: str, context: str) -> str:
    """Replace each run of the context's words with an underscore."""
    words = _words(context)
    masked = _WORD.sub(lambda word: "_" if _stem(word[0]) in words else word[0], question)
    return _MASKS.sub("_", masked)


def masked_answer(answer: str, context: str) -> str:
    """Overwrite the context's names with `HIDDEN`. Every character keeps its place."""
    names = {*_NAME.findall(context.casefold())} - _STRUCTURAL
    return _NAME.sub(lambda n: HIDDEN * len(n[0]) if n[0].casefold() in names else n[0], answer)


@lru_cache(32)
def _words(context: str) -> frozenset[str]:
    return frozenset(map(_stem, _WORD.findall(context))) - _STRUCTURAL


def _stem(word: str) -> str:
    return re.sub(r"ies$", "y", word.casefold()).removesuffix("s")
