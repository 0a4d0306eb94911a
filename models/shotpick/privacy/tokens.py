"""Splits a text into the words and numbers that masking judges one at a time."""

import re
from collections.abc import Iterator
from typing import Any

from shotpick.values import PLACEHOLDER

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af"
"""The letters of Thai, Lao, Burmese, Khmer, Chinese, Japanese and Korean."""
LETTER = rf"(?:[^\W{UNSPACED}]|[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0981-\u0dff])"
"""A letter, digit or vowel mark of a script that has spaces."""
_PASSED_OVER = rf"{PLACEHOLDER.pattern}|\\+[nrt]"
MOMENT = (
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:?\d\d)?)?"
    r"|\d\d?[./]\d\d?[./]\d{4}|\d\d?:\d\d(?::\d\d)?(?i:[ap]m)?"
)
TOKEN = re.compile(
    rf"{_PASSED_OVER}|(?:{MOMENT})(?![:.-]?\d|{LETTER})"
    rf"|[+(]{{0,2}}\d++(?:(?:[,:]|[ \u00a0./()–-]{{1,3}})\d++)*(?!{LETTER})"
    rf"|{LETTER}++(?:(?:['’-]|%(?=[0-9A-Fa-f]{{2}})){LETTER}++)*|[{UNSPACED}]+"
)
"""A date or time, a run of digit groups, a word with its hyphens, or a run of unspaced letters."""
PIECE = re.compile(rf"{_PASSED_OVER}|{LETTER}++|\S")
"""The smallest part of a text that a masked value can begin with."""
_ESCAPED = re.compile(r"(?:\\+u(?!00[0-7])[0-9a-fA-F]{4})+")
_ENTITY = re.compile(r"&#(x[0-9a-fA-F]{2,4}|\d{3,5});")


def unescaped(text: str) -> str:
    """Spell out the letters that JSON or XML wrote as numbers, so that words are whole."""
    if "\\u" in text:
        text = _ESCAPED.sub(_from_json, text)
    return _ENTITY.sub(_from_xml, text) if "&#" in text else text


def _from_json(match: re.Match[str]) -> str:
    return bytes.fromhex(re.sub(r"\\+u", "", match[0])).decode("utf-16-be", "replace")


def _from_xml(match: re.Match[str]) -> str:
    letter = chr(int(match[1][1:], 16) if match[1][0] == "x" else int(match[1]))
    return letter if letter.isalpha() else match[0]


def texts_in(value: Any, key: str = "") -> Iterator[str]:
    """Yield all the text in a JSON value. A field is written with its key, as `key="text"`."""
    if isinstance(value, dict):
        for name, item in value.items():
            if not item or isinstance(item, dict | list):
                yield f"{name}="
            yield from texts_in(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, key)
    elif value is not None and value != "":
        text = value if isinstance(value, str) else str(value).lower()
        yield unescaped(f'{key}="{text}"' if key else text)
