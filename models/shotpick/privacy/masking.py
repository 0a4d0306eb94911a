"""Masks one conversation, so that a value has the same placeholder wherever it stands."""

import calendar
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from shotpick.privacy.patterns import found_in
from shotpick.privacy.values import DATE, PLACEHOLDER, ValueCounts, leaves, values_in
from shotpick.schema.conversation import Message, calling, text_of
from shotpick.schema.examples import Example
from shotpick.schema.tools import as_output, calls_of, parsed
from shotpick.schema.values import as_text, digest

_WORD = re.compile(rf"{PLACEHOLDER.pattern}|[A-Za-z0-9_]+|\S")
_MOST_LENGTHS = 24  # Of values with one first word, so that masking takes linear time.
_JOINED = re.compile(r"[A-Za-z0-9_]{2}")
_SERIAL = re.compile(r"\d{4,}")
_PERSON = re.compile(
    r"(?:^|_)(?:(?:user|patient|person|member|visitor)(?:_?id|_?name)|(?:first|last|full)_name"
    r"|customer_name|e?mail|phone|ip(?:_address)?|address|api_key|password)$|^(?:end_?)?user$"
)


class Mask:
    """The placeholders of one conversation.

    Args:
        turns: The conversation, in OpenAI's chat form.
        counts: How common values are in its log. Without them, all count as rare.
    """

    def __init__(self, turns: Sequence[Message], counts: ValueCounts | None = None) -> None:
        counts = counts or ValueCounts()
        self.kinds: Counter[str] = Counter()
        """How many values of each kind it masks."""
        self._placeholders: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = defaultdict(set)  # Of the values, by first word.
        self._key: Callable[[str], str] = str
        pairs = list(values_in(turns))
        texts = [*(text_of(turn) for turn in turns), *(value for _, value in pairs)]
        self._taken = {found for text in texts for found in PLACEHOLDER.findall(text)}
        for key, value in pairs:
            if counts.identifies(key, value):
                self._add(key, value)
        has_calls = any(turn.get("tool_calls") for turn in turns)
        for text in dict.fromkeys(texts):
            for kind, value in found_in(text):
                self._add(kind, value)
            for word in dict.fromkeys(re.findall(r"[A-Za-z0-9_-]{5,}", text)):
                if named := counts.key_of_code(word, has_calls=has_calls):
                    self._add(named, word)

    def _add(self, kind: str, value: str) -> None:
        if value in self._placeholders:
            return
        self.kinds[kind] += 1
        while (placeholder := f"<{kind}_{self.kinds[kind]}>") in self._taken:
            self.kinds[kind] += 1
        for spelling in _spellings(value):
            if first := _WORD.match(spelling):
                self._placeholders.setdefault(spelling, placeholder)
                if len(sizes := self._lengths[first[0]]) < _MOST_LENGTHS:
                    sizes.add(len(spelling))

    def sealed(self, salt: str) -> dict[str, Any]:
        """Write down the placeholders under salted hashes of their values, for `unsealed`."""
        return {
            "placeholders": {_hashed(salt, v): found for v, found in self._placeholders.items()},
            "lengths": {_hashed(salt, word): [*sizes] for word, sizes in self._lengths.items()},
        }

    @classmethod
    def unsealed(cls, sealed: dict[str, Any], salt: str) -> "Mask":
        """Restore a mask, to give a later answer the placeholders that its question got."""
        mask = cls([])
        mask._placeholders, mask._lengths = sealed["placeholders"], sealed["lengths"]
        mask._key = partial(_hashed, salt)
        return mask

    def text(self, text: str) -> str:
        """Mask a text. The longest value wins, and none is replaced inside a word."""
        if whole := self._placeholders.get(self._key(text)):
            return whole
        pieces, done = [], 0
        for word in _WORD.finditer(text) if self._placeholders else ():
            if (start := word.start()) < done or not (
                sizes := self._lengths.get(self._key(word[0]))
            ):
                continue
            for end in sorted((start + size for size in sizes), reverse=True):
                placeholder = self._placeholders.get(self._key(text[start:end]))
                if placeholder and end <= len(text) and not _JOINED.match(text, end - 1):
                    pieces += [text[done:start], placeholder]
                    done = end
                    break
        return "".join(pieces) + text[done:]

    def value(self, value: Any) -> Any:
        """Mask every text, key and number in a JSON value."""
        if isinstance(value, dict):
            return {self.text(name): self.value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if type(value) is int and value >= 10_000:  # A smaller one may equal an id by chance.
            return self._placeholders.get(self._key(str(value)), value)
        return self.text(value) if isinstance(value, str) else value

    def columns(self, row: dict[str, Any]) -> dict[str, Any]:
        """Mask a log's other columns. Ids stay, so that filters work, unless they name a person."""
        own = {name: value for name, value in row.items() if name != "id"}
        for key, value in leaves(own):
            if _PERSON.search(key) and len(value) > 1 and not PLACEHOLDER.search(value):
                self._add(key, value)
            for kind, found in found_in(value):
                self._add(kind, found)
        return {**row, **self.value(own)}

    def output(self, output: Any) -> Any:
        """Mask an answer, without touching the names of the tools that it calls."""
        if not (calls := calls_of(output)):
            return self.value(output)
        masked = [call | {"arguments": self.value(call["arguments"])} for call in calls]
        return output if masked == calls else as_output(masked)

    def turn(self, turn: Message) -> Message:
        """Mask a message. One that holds nothing private is returned as it is."""
        said = text_of(turn)
        found = parsed(said) if turn["role"] == "tool" else said
        if isinstance(found, dict | list):
            text = said if (hidden := self.value(found)) == found else as_text(hidden)
        else:
            text = self.text(said)
        if calls := turn.get("tool_calls"):
            masked = calls_of(self.output(calls_of(calls)))
            if masked != calls_of(calls):
                turn = turn | calling(masked, [call["id"] for call in calls], said)
        return turn if text == said else turn | {"content": text}


def answering(output: Any) -> Message:
    """Write an answer as the assistant's turn, for a `Mask` to read."""
    calls = calls_of(output)
    return calling(calls, ["last"] * len(calls), None if calls else as_text(output))


def masked_example(example: Example, counts: ValueCounts | None = None) -> Example:
    """Mask an example by what it shows itself."""
    mask = Mask([*example.turns, answering(example.output)], counts)
    around = {"history": example.history, "steps": example.steps}
    said = {k: mask.value(v) for k, v in example.metadata.items() if k in ("said", "system")}
    changed: dict[str, Any] = {
        "input": mask.value(example.input),
        "output": mask.output(example.output),
        "metadata": example.metadata | said,
        **{name: [*map(mask.turn, turns)] for name, turns in around.items() if turns},
    }
    return example.model_copy(update=changed)


def _hashed(salt: str, value: str) -> str:
    return digest([salt, value], 6).hex()


def _spellings(value: str) -> Iterator[str]:
    """Yield a value as prose may also write it: a date in words, an id by its number alone."""
    yield value
    if (date := DATE.fullmatch(value)) and 1 <= int(date[2]) <= 12:
        year, month, day = date[1], calendar.month_name[int(date[2])], int(date[3])
        yield f"{date[2]}/{date[3]}/{year}"
        for ending in ("", "st", "nd", "rd", "th"):
            yield from (f"{month} {day}{ending}, {year}", f"{day}{ending} {month} {year}")
    elif " " not in value and "@" not in value:
        yield from (number for number in _SERIAL.findall(value) if len(number) > 5)
        if len(value) > 4 and not value.isalpha():
            yield from (value.upper(), value.lower())
