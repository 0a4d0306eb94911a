"""Masks one conversation, so that a value has the same placeholder wherever it stands."""

import calendar
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

from shotpick.conversations.turns import Message, calling, result, text_of
from shotpick.privacy.harmless import Harmless
from shotpick.privacy.judging import is_plain, unknown_in
from shotpick.privacy.languages import ENGLISH, languages_of
from shotpick.privacy.patterns import found_in
from shotpick.privacy.tokens import PIECE, texts_in, unescaped
from shotpick.values import PLACEHOLDER, digest
from shotpick.values.tools import ToolCall, as_output, calls_of

_INSIDE_A_WORD = re.compile(r"(?<![\w\\])[^\W\d_]{2,30}(?!\w)")
_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)")


class Mask:
    """The placeholders of one conversation. Give it all the text first, and then mask each part.

    Args:
        values: What the conversation holds: texts, or JSON values of any depth.
        harmless: The words to keep besides ordinary ones.
    """

    def __init__(self, values: Iterable[Any] = (), harmless: Harmless | None = None) -> None:
        self._harmless = harmless or Harmless()
        self.kinds: Counter[str] = Counter()
        """How many values of each kind it masks."""
        self.sensitive: set[str] = set()
        """The placeholders of values that a key or a pattern marks as private."""
        self._placeholders: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = defaultdict(set)  # Of the values, by first piece.
        self._taken: set[str] = set()
        self._key: Callable[[str], str] = str
        self.read(values)

    def read(self, values: Iterable[Any]) -> None:
        """Find what has to be masked in more of the conversation."""
        harmless = self._harmless
        texts = [*dict.fromkeys(text for value in values for text in texts_in(value))]
        for pattern in harmless.spared:
            texts = [pattern.sub("\n", text) for text in texts]
        whole = "\n".join(texts)
        self._taken.update(PLACEHOLDER.findall(whole))
        languages = languages_of(whole)
        for kind, value in found_in(whole):
            if value.lower() not in harmless.declared and not PLACEHOLDER.search(value):
                self.sensitive.add(self._add(kind, value))
        for kind, value in unknown_in(whole, harmless, languages):
            self._add(kind, value)

    def _add(self, kind: str, value: str) -> str:
        known = self._placeholders
        placeholder = known.get(self._key(value)) or known.get(self._key(_folded(value)), "")
        if not placeholder:
            if not (kind.isascii() and (is_plain(kind, ENGLISH) or kind in self._harmless)):
                kind = (
                    kind[:-1] if kind[:-1].isalpha() and is_plain(kind[:-1], ENGLISH) else "value"
                )
            self.kinds[kind] += 1
            while (placeholder := f"<{kind}_{self.kinds[kind]}>") in self._taken:
                self.kinds[kind] += 1
            self._taken.add(placeholder)
            known[self._key(_folded(value))] = placeholder
        for spelling in _spellings(value):
            if first := PIECE.match(spelling):
                known.setdefault(self._key(spelling), placeholder)
                self._lengths[self._key(first[0])].add(len(spelling))
        return placeholder

    def values(self) -> dict[str, str]:
        """Return one spelling of each masked value, by its placeholder."""
        spelled = reversed(self._placeholders.items())
        return {placeholder: value for value, placeholder in spelled if value[0] != "\0"}

    def sealed(self, salt: str) -> dict[str, Any]:
        """Write down the placeholders under salted hashes of their values, for `unsealed`."""
        return {
            "placeholders": {_hashed(salt, v): found for v, found in self._placeholders.items()},
            "lengths": {_hashed(salt, word): [*sizes] for word, sizes in self._lengths.items()},
        }

    @classmethod
    def unsealed(cls, sealed: dict[str, Any], salt: str, harmless: Harmless) -> "Mask":
        """Restore a mask, to give a later answer the placeholders that its question got."""
        mask = cls((), harmless)
        mask._placeholders.update(sealed["placeholders"])
        mask._lengths.update({word: {*sizes} for word, sizes in sealed["lengths"].items()})
        mask._taken.update(sealed["placeholders"].values())
        mask._key = partial(_hashed, salt)
        return mask

    def text(self, text: str) -> str:
        """Mask a text. The longest value wins, and none is replaced inside a word."""
        plain, lengths, key = unescaped(text), self._lengths, self._key
        if not (lengths and (firsts := {p for p in {*PIECE.findall(plain)} if key(p) in lengths})):
            return text
        spared = [m.span() for pattern in self._harmless.spared for m in pattern.finditer(plain)]
        pieces, done = [], 0
        for piece in PIECE.finditer(plain):
            if piece[0] not in firsts:
                continue
            start = piece.start()
            for end in sorted((start + size for size in lengths[key(piece[0])]), reverse=True):
                placeholder = done < end <= len(plain) and self._placeholders.get(
                    key(plain[start:end])
                )
                if placeholder and not _INSIDE_A_WORD.match(plain, end - 1):
                    if not any(first <= start and end <= last for first, last in spared):
                        pieces += [plain[done:start], placeholder]
                        done = end
                    break
        return "".join(pieces) + plain[done:]

    def value(self, value: Any) -> Any:
        """Mask every text, key and number in a JSON value."""
        if isinstance(value, dict):
            return {self.text(name): self.value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if type(value) in (int, float):
            return value if (masked := self.text(str(value))) == str(value) else masked
        return self.text(value) if isinstance(value, str) else value

    def output(self, output: Any) -> Any:
        """Mask an answer, without touching the names of the tools that it calls."""
        if not (calls := calls_of(output)):
            return self.value(output)
        masked = self._calls(calls)
        return output if masked == calls else as_output(masked)

    def turns(self, turns: Iterable[Message]) -> list[Message]:
        """Mask chat messages. Each keeps its role, its text and its calls, and nothing else."""
        masked, ids = [], dict[str, str]()
        for turn in turns:
            text, made = self.text(text_of(turn)), turn.get("tool_calls") or []
            if turn["role"] == "tool":
                masked.append(result(ids.get(turn["tool_call_id"], "call"), text))
            elif calls := calls_of(made):
                fresh = [ids.setdefault(call["id"], f"call_{len(ids) + 1}") for call in made]
                masked.append(calling(self._calls(calls), fresh, text))
            else:
                masked.append({"role": turn["role"], "content": text})
        return masked

    def _calls(self, calls: Sequence[ToolCall]) -> list[ToolCall]:
        return [call | {"arguments": self.value(call["arguments"])} for call in calls]


def said_in(turns: Iterable[Message]) -> Iterator[Any]:
    """Yield what chat messages hold, for a `Mask` to read. Calls lead, since they name values."""
    turns = [*turns]
    for turn in turns:
        yield from (call["arguments"] for call in calls_of(turn.get("tool_calls") or []))
    yield from (text_of(turn) for turn in sorted(turns, key=lambda turn: turn["role"] != "tool"))


def said_by(output: Any) -> list[Any]:
    """List what an answer holds, for a `Mask` to read."""
    return [call["arguments"] for call in calls_of(output)] or [output]


def _folded(value: str) -> str:
    """Make the key under which all spellings of a value meet. No text holds such a key."""
    return "\0" + unquote(value).casefold()


def _hashed(salt: str, value: str) -> str:
    return digest([salt, value], 6).hex()


def _spellings(value: str) -> Iterator[str]:
    """Yield a value as prose may also write it: a date in words."""
    yield value
    if (date := _DATE.fullmatch(value)) and 1 <= int(date[2]) <= 12:
        year, month, day = date[1], calendar.month_name[int(date[2])], int(date[3])
        yield f"{date[2]}/{date[3]}/{year}"
        for ending in ("", "st", "nd", "rd", "th"):
            yield from (f"{month} {day}{ending}, {year}", f"{day}{ending} {month} {year}")
