"""JSON Lines, and JSON that holds a list of rows."""

import json
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, TextIO

import ijson

from shotpick.conversations.sources import is_message
from shotpick.errors import DataError
from shotpick.reading.columns import Columns
from shotpick.reading.logs import is_log
from shotpick.reading.record import Record
from shotpick.reading.text import UNDECODABLE, undecodable

_TOO_MUCH = "is nested too deeply, or holds a number that is too long"


def json_lines(file: TextIO) -> Iterator[Record]:
    for number, line in enumerate(file, 1):
        text = line.removeprefix("\ufeff").strip()  # Joined files keep each part's mark.
        if not text:
            continue
        try:
            yield _record(number, json.loads(text), text)
        except json.JSONDecodeError as error:
            problem = f"is not valid JSON ({error.msg} at column {error.pos + 1})"
            yield Record(number, text, f"{problem}; write one object a line")
        except (RecursionError, ValueError):
            yield Record(number, text, _TOO_MUCH)


def _record(number: int, value: Any, text: str) -> Record:
    if undecodable(text):
        return Record(number, text, UNDECODABLE)
    if isinstance(value, list) and value and is_message(value[0]):
        return Record(number, {"messages": value})
    if not isinstance(value, dict):
        return Record(number, text, 'is not an object; a row is {"input": ..., "output": ...}')
    return Record(number, value)


def json_document(file: TextIO, columns: Columns) -> Iterator[Record]:
    """Read rows in a list, alone or under one key of an object; or objects one after another.

    A list is streamed, so it needs no more memory than one row.
    """
    prefix, count = "item" if file.read(1 << 16).lstrip().startswith("[") else "", 0
    file.seek(0)
    source = SimpleNamespace(read=lambda size: file.read(size).encode(errors="backslashreplace"))
    try:
        # The Python back end, since the compiled one turns half a surrogate pair into "?" unasked.
        for value in ijson.get_backend("python").items(
            source, prefix, multiple_values=True, use_float=True, buf_size=1 << 20
        ):
            for row in [value] if prefix else rows_under_one_key(value, columns):
                yield _record(count := count + 1, row, json.dumps(row, ensure_ascii=False))
    except (ijson.JSONError, ValueError) as error:
        cause = (
            "it holds NaN; write null" if "symbol 'N" in str(error) else str(error).split(" at ")[0]
        )
        raise DataError(f"item {count + 1}: is not valid JSON ({cause})") from None
    except RecursionError:
        raise DataError(f"item {count + 1}: {_TOO_MUCH}") from None


def rows_under_one_key(value: Any, columns: Columns) -> list[Any]:
    """Return an object's only list of rows or of logs. Any other value is a row itself."""
    if not isinstance(value, dict) or columns.recognised(value) or is_log(value):
        return [value]
    lists = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    lists = [rows for rows in lists if is_log(rows[0])] or lists
    return lists[0] if len(lists) == 1 else [value]
