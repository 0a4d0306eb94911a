"""JSON Lines, and JSON that holds a list of rows."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

import ijson

from shotpick.errors import DataError
from shotpick.reading.columns import Columns
from shotpick.reading.record import Record
from shotpick.reading.text import UNDECODABLE, undecodable

_TOO_MUCH = "is nested too deeply, or holds a number that is too long"
_BLOCK = 1 << 16
_DEEPEST = 200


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
    if not isinstance(value, dict):
        return Record(number, text, 'is not an object; a row is {"input": ..., "output": ...}')
    return Record(number, value)


def json_document(file: TextIO, columns: Columns) -> Iterator[Record]:
    """Rows in a list, alone or under one key of an object; or objects one after another.

    It is streamed, so a long list needs no more memory than one row. An object is read twice.
    """
    places = _places_of_rows(_events(file), columns)
    file.seek(0)
    events, number = _events(file), 0
    for line, path, event, value in events:
        if (
            path == places.get(number, "" if event == "start_map" else "item")
            and event != "map_key"
        ):
            row = _value(events, event, value)
            yield _record(line, row, json.dumps(row, ensure_ascii=False))
            number += not path
        elif not path and event in ("end_map", "end_array"):
            number += 1


Event = tuple[int, str, str, Any]
"""A line, and ijson's path, event and value."""


def _places_of_rows(events: Iterator[Event], columns: Columns) -> dict[int, str]:
    """For each top-level value that is no row itself, by its number, the path of its rows."""
    places, number = {}, 0
    keys: list[str] = []
    lists: dict[str, None] = {}
    for _, path, event, value in events:
        if not path and event == "start_array" and not number:
            return {0: "item"}
        if not path and event == "map_key":
            keys.append(value)
        elif event == "start_map" and keys and path == f"{keys[-1]}.item":
            lists[path] = None
        elif not path and event == "end_map":
            if len(lists) == 1 and not (
                columns.recognised(keys) or {"messages", "conversations", "conversation"} & {*keys}
            ):
                places[number] = next(iter(lists))
            number, keys, lists = number + 1, [], {}
    return places


def _value(events: Iterator[Event], event: str, value: Any) -> Any:
    """The whole of the value that begins with this event."""
    builder, depth = ijson.ObjectBuilder(), 0
    while True:
        builder.event(event, value)
        depth += event.startswith("start_") - event.startswith("end_")
        if not depth:
            return builder.value
        line, _, event, value = next(events)
        if depth > _DEEPEST:
            raise DataError(f"line {line}: {_TOO_MUCH}")


def _events(file: TextIO) -> Iterator[Event]:
    # The Python back end, since the compiled one turns half a surrogate pair into "?" unasked.
    found, line = ijson.sendable_list(), 1
    parser = ijson.get_backend("python").parse_coro(found, multiple_values=True, use_float=True)
    try:
        while text := file.readline(_BLOCK):
            # The parser frees its buffer only when a piece ends between two values.
            for piece in filter(None, text.partition('"')):
                parser.send(piece.encode(errors="backslashreplace"))
            yield from ((line, path, event, value) for path, event, value in found)
            found.clear()
            line += text.endswith("\n")
        parser.close()
    except (ijson.JSONError, ValueError) as error:
        cause = "it holds NaN; write null" if "NaN" in text else str(error).split(" at ")[0]
        raise DataError(f"line {line}: is not valid JSON ({cause})") from None
    finally:
        with suppress(ijson.JSONError, ValueError):  # A parser that is left midway complains.
            parser.close()
    yield from ((line, path, event, value) for path, event, value in found)
