"""Decides which values in a conversation's calls and results identify someone."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shotpick.schema.conversation import Message, text_of
from shotpick.schema.tools import Tool, calls_of, parsed

CODE = re.compile(r"(?<![\w<])(?=[\w-]{0,60}\d[\w-]{0,60}\d)[A-Za-z][A-Za-z0-9_-]{5,}(?![\w>])")
"""A word that has digits in it, as ids do."""
PLACEHOLDER = re.compile(r"<[a-z0-9_]+_\d+>")
DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)")

_PERSONAL = re.compile(
    r"(?:^|_)(?:ids?|uuid|e?mail|phone|mobile|address\d?|street|zip|zipcode|postcode|postal_code"
    r"|dob|birth\w*|ssn|passport\w*|iban|last_four|last4|password|secret|api_key|username|surname"
    r"|(?:first|last|middle|full|user|customer|contact|account|recipient|patient)_name"
    r"|(?:account|card|phone|order|policy|confirmation|tracking)_(?:number|code))$"
)
_QUANTITY = re.compile(r"[-+$€£]?(?:\d{1,6}|[\d,]+[.,]\d+) ?[A-Za-z%]{0,3}")
_MOMENT = re.compile(r"(?:\d{4}-\d\d-\d\d)?[T ]?(?:\d\d?:\d\d[\d:.+Z-]*)? ?(?i:[ap]m)?")
_LOWER_CASE_WORDS = re.compile(r"[a-z]+(?:[_ -][a-z]+)*")
_MOST_WORDS = 6  # A longer value is prose. What identifies within it is masked there.
_FEW, _COMMON_SHARE = 4, 0.2


def values_in(turns: Iterable[Message]) -> Iterator[tuple[str, str]]:
    """Yield each plain value of the calls and results, after the key that it stands under."""
    for turn in turns:
        for call in calls_of(turn.get("tool_calls") or []):
            yield from leaves(call["arguments"])
        if turn["role"] == "tool" and isinstance(found := parsed(text_of(turn)), dict | list):
            yield from leaves(found)


def leaves(value: Any, key: str = "value") -> Iterator[tuple[str, str]]:
    """Yield each text and whole number in a JSON value, with its key in snake case."""
    if isinstance(value, dict):
        for name, item in value.items():
            if CODE.fullmatch(name):  # An object whose keys are ids.
                yield "id", name
                yield from leaves(item, key)
            else:
                snake = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name[:40])
                yield from leaves(item, snake.lower().strip("_") or "value")
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, key)
    elif isinstance(value, str) or type(value) is int:
        yield key, str(value).strip()


class ValueCounts:
    """How many of a log's conversations hold each value. With none added, every value is rare."""

    def __init__(self, *, keeps_words: bool = False) -> None:
        """Start counting. With `keeps_words`, only ids are masked for being rare."""
        self._keeps_words = keeps_words
        self._conversations = 0
        self._keys: Counter[str] = Counter()
        self._values: Counter[str] = Counter()
        self._codes: Counter[str] = Counter()
        self._declared: set[str] = set()
        self._first_keys: dict[str, str] = {}

    def add(self, turns: Sequence[Message], tools: Iterable[Tool] = ()) -> None:
        """Count one conversation."""
        pairs = [pair for pair in values_in(turns) if len(pair[1]) <= 200]
        self._conversations += 1
        self._keys.update({key for key, _ in pairs})
        self._values.update({value for _, value in pairs})
        self._codes.update({code for turn in turns for code in CODE.findall(text_of(turn))})
        self.declare(tools)
        for key, value in pairs:
            self._first_keys.setdefault(value, key)

    def declare(self, tools: Iterable[Tool]) -> None:
        """Keep the names and the enums of these tools, however rare they are."""
        for tool in tools:
            self._declared.add(tool["function"]["name"])
            self._declared.update(v for k, v in leaves(tool) if k in ("enum", "default", "const"))

    def identifies(self, key: str, value: str) -> bool:
        """Tell whether to mask a value. Enums, amounts and dates teach something, and stay."""
        if len(value) < 2 or value in self._declared or PLACEHOLDER.search(value):
            return False
        if _PERSONAL.search(key):
            return not (value.isdigit() and len(value) < 4)
        if len(value.split()) > _MOST_WORDS or len(value) > 200:
            return False
        if any(form.fullmatch(value) for form in (_QUANTITY, _MOMENT, _LOWER_CASE_WORDS)):
            return False
        if not any(map(str.isalpha, value)) and not value.replace("-", "").isdigit():
            return False
        if CODE.fullmatch(value) or (value.isupper() and len(value) > 4):
            return self._values[value] <= max(_FEW, self._conversations / 2)
        rare = self._values[value] <= max(_FEW, _COMMON_SHARE * self._keys[key])
        return rare and not self._keeps_words

    def key_of_code(self, word: str, *, has_calls: bool) -> str | None:
        """Name the kind of id that a word in the text is, or return None if it is none.

        It may be known from another conversation's calls, or only look like one and be rare.
        """
        key = self._first_keys.get(word)
        if key and len(word) > 4 and (word.isupper() or CODE.fullmatch(word)):
            return key if self.identifies(key, word) else None
        rare = self._codes[word] <= max(_FEW, _COMMON_SHARE * self._conversations)
        looks = has_calls and word not in self._declared and CODE.fullmatch(word)
        return "id" if looks and rare else None
