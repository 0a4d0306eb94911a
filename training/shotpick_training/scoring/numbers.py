"""Reads the numbers in an answer: decimals, fractions and LaTeX's, with any minus sign."""

import re

from shotpick.values import as_number

FINAL_MARK = re.compile(r"(?i)####|\\boxed|answer is|answer:")
_DECIMAL = r"(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d*\.?\d+)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"(?:(?<![\w)])[-+]\$?)?{_DECIMAL}(?: ?/ ?{_DECIMAL})?")
_FRACTION = re.compile(r"\\[dt]?frac(?:\{(-?[\d.]+)\}|(\d))(?:\{([\d.]+)\}|(\d))")
_DECORATION = re.compile(
    r"\\(?:text|mathrm)\{[^{}]*\}|\\(?:left|right|[!,;$% ])|\^\{?\\circ\}?|[\s$%]"
)
_PLAIN_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{FRACTION SLASH}", "--/")


def _plain(text: str) -> str:
    text = text.translate(_PLAIN_SIGNS).replace("{,}", ",").replace("\\$", "$")
    return _FRACTION.sub(lambda found: f"{found[1] or found[2]}/{found[3] or found[4]}", text)


def _value(written: str) -> float | None:
    top, _, bottom = re.sub("[,$]", "", written).partition("/")
    number, divisor = as_number(top), as_number(bottom or 1)
    return number / divisor if number is not None and divisor else None


def first_number(text: str) -> float | None:
    """Read the first number. In "4/5" of a rating, that is 4."""
    found = _NUMBER.search(_plain(text))
    return _value(found[0].partition("/")[0]) if found else None


def final_value(text: str) -> float | str | None:
    """Read the result of a worked answer: the number after its last mark, or else its last.

    A box that holds more than a number, such as a root, is returned as its text.
    """
    text = _plain(text)
    if boxed := _boxed(text):
        inner = _DECORATION.sub("", boxed).rpartition("=")[2]
        return _value(inner) if _NUMBER.fullmatch(inner) else inner or boxed
    *working, result = FINAL_MARK.split(text)
    if working and (marked := _NUMBER.search(result)):
        return _value(marked[0])
    return _value(numbers[-1]) if (numbers := _NUMBER.findall(text)) else None


def _boxed(text: str) -> str:
    _, opened, rest = text.rpartition("\\boxed{")
    depth = 1
    for place, sign in enumerate(rest if opened else ""):
        if not (depth := depth + (sign == "{") - (sign == "}")):
            return rest[:place]
    return ""
