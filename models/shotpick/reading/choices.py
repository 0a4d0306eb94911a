"""Multiple choice: whatever form the options and the answer have, the answer becomes an option."""

import re
from collections.abc import Iterable
from string import ascii_uppercase
from typing import Any

from shotpick.errors import DataError
from shotpick.reading import cells
from shotpick.reading.columns import named
from shotpick.values import as_text

Options = dict[str, str]
"""From each option's letter, or the name that the file gave it, to its text."""

_LETTER = re.compile(r"\(?([A-Za-z])[).:]?")
_NUMBERED = re.compile(r"(?:(?:option|choice|ending)[ _]?([0-9]|[a-h])|([a-h]))")


def take_options(row: dict[str, Any], *, is_table: bool) -> Options | None:
    """Take a row's options out of it: one column of them, or a column for each."""
    column = named(row, "choices")
    column = column or next(
        (c for c in row if c in ("options", "endings") and _listed(row[c])), None
    )
    if column is None:
        own = sorted((c for c in row if _NUMBERED.fullmatch(c.casefold())), key=str.casefold)
        letters = [c.casefold() for c in own if len(c) == 1]
        if len(own) < 2 + bool(letters) or letters != [*"abcdefgh"[: len(letters)]]:
            return None
        return dict(zip(ascii_uppercase, (as_text(row.pop(c)) for c in own), strict=False))
    given = row.pop(column)
    match cells.from_json(column, given) if is_table else given:
        case None:
            return None
        case {"text": list(texts), "label": list(labels)} if len(texts) == len(labels):
            return dict(zip(map(str, labels), map(as_text, texts), strict=True))
        case dict(by_label):
            return {label: as_text(text) for label, text in by_label.items()}
        case [{"text": _, "label": _}, *_] as entries if all(isinstance(e, dict) for e in entries):
            return {str(entry.get("label")): as_text(entry.get("text")) for entry in entries}
        case list(texts):
            return {ascii_uppercase[i : i + 1] or f"#{i}": as_text(t) for i, t in enumerate(texts)}
    raise DataError(f'"{column}" must be a list of options')


def _listed(value: Any) -> bool:
    return isinstance(value, list | dict) or (isinstance(value, str) and value.startswith('["'))


def index_of(answer: Any) -> int | None:
    text = as_text(answer).strip().removesuffix(".0")
    return int(text) if re.fullmatch(r"-1|[0-9]{1,4}", text) else None


def first_index(rows: Iterable[tuple[Options, Any]]) -> int | None:
    """Tell whether a file's numbered answers count from 0 or 1.

    None if its numbers are the options.
    """
    starts, literal, undecided = {0, 1}, True, False
    for options, answer in rows:
        if (number := index_of(answer)) is not None and number >= 0 and str(number) not in options:
            literal &= as_text(answer) in options.values()
            starts -= {0} if number == len(options) else {1} if number == 0 else set()
            undecided = True
    if literal or not undecided:
        return None
    if len(starts) != 1:
        raise DataError(
            "has a number as its answer, and the file does not show whether the first choice is "
            "0 or 1; say which with --first-choice"
        )
    return starts.pop()


def chosen(options: Options, answer: Any, first: int | None) -> Any:
    """Return the option that `answer` stands for; or `answer` itself, if it stands for none."""
    texts, text, number = list(options.values()), as_text(answer).strip(), index_of(answer)
    if number is not None and first is not None and text not in options:
        if number == -1:
            return None
        return texts[number - first] if 0 <= number - first < len(texts) else answer
    if as_text(answer) in texts:
        return answer
    letter = _LETTER.fullmatch(text)
    return options.get(text) or options.get(letter[1].upper() if letter else "", answer)
