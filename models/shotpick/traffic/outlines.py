"""Masks a call's text, and splits it into its fixed words and the values that stand among them.

A masked value is known only by a tag: 12 bits of a keyed hash. That tells whether it changes from
call to call, and is too little to tell what it was.
"""

import hashlib
import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from shotpick.privacy.harmless import Harmless
from shotpick.privacy.masking import Mask
from shotpick.privacy.technical import CALENDAR
from shotpick.values import PLACEHOLDER

MARK = "\x01"
"""Stands for a value in a skeleton."""
_CALENDAR = "|".join(sorted((word.title() for word in CALENDAR), key=len, reverse=True))
_UNIT = rf"(?:{PLACEHOLDER.pattern}|\b(?:\d\w*|{_CALENDAR})\b)"
_VALUE = re.compile(
    rf"(?=[<\dA-Z{MARK}])(?:(?:{_UNIT}|(?<=: )[A-Z][a-z]+\b)"
    rf"(?:(?:[ ./:+-]|, (?!<)){_UNIT}| [AP]M\b){{0,8}}|{MARK})"
)
_DATE = re.compile(rf"\d{{4}}-\d\d-\d\d|\d:\d\d|\d[./]\d\d?[./]\d{{4}}|\b(?:{_CALENDAR})\b")


class Outline(NamedTuple):
    """A masked text, taken apart."""

    skeleton: str
    """The text with a `MARK` for each name, number or date."""
    values: tuple[str, ...]
    """What stands at each mark."""
    marks: tuple[str | None, ...]
    """The same with tags for placeholders, to compare calls by. None for a date or a time."""

    @classmethod
    def of(cls, masked: str, tags: Mapping[str, str]) -> "Outline":
        values = (*_VALUE.findall(masked),)
        marks = (
            None
            if _DATE.search(value)
            else PLACEHOLDER.sub(lambda m: f"<{tags.get(m[0], '')}>", value)
            for value in values
        )
        return cls(_VALUE.sub(MARK, masked), values, (*marks,))

    def text(self, start: int = 0, end: int | None = None) -> str:
        """Write out the masked text between two places of the skeleton."""
        values = iter(self.values[self.skeleton.count(MARK, 0, start) :])
        return re.sub(MARK, lambda _: next(values), self.skeleton[start:end])


class MaskedText:
    """A text after masking, with the values that were taken out. Those stay in memory."""

    def __init__(self, text: str, harmless: Harmless) -> None:
        self.mask = Mask([text], harmless)
        self.text = self.mask.text(text)
        self.values = self.mask.values()
        self._outlines: dict[str, Outline] = {}

    def tags(self, key: str) -> dict[str, str]:
        """Tag the values. One that is known to be secret, such as a PIN, gets no tag at all."""
        ordinary = self.values.keys() - self.mask.sensitive
        return {placeholder: tag(self.values[placeholder], key) for placeholder in sorted(ordinary)}

    def outline(self, key: str) -> Outline:
        if key not in self._outlines:
            self._outlines[key] = Outline.of(self.text, self.tags(key))
        return self._outlines[key]

    @cached_property
    def skeleton(self) -> str:
        return _VALUE.sub(MARK, self.text)


@lru_cache(256)
def masked_system(text: str, harmless: Harmless) -> MaskedText:
    """Mask a system prompt. Most calls repeat an earlier one."""
    return MaskedText(text, harmless)


def restored(masked: str, values: Mapping[str, str]) -> str:
    """Put values back in place of their placeholders."""
    return PLACEHOLDER.sub(lambda found: values.get(found[0], found[0]), masked)


def tag(value: str, key: str) -> str:
    return hashlib.blake2b(value.encode(), key=key.encode(), digest_size=2).hexdigest()[:3]
