"""JSON Lines, and JSON that holds a list of rows."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from shotpick.errors import DataError
from shotpick.reading.columns import Columns
from shotpick.reading.record import Record
from shotpick.reading.text import UNDECODABLE, undecodable

_TOO_MUCH = "is nested too deeply, or holds a number that is too long"
_BLOCK = 1 << 16
_LONGEST_ROW = 1 << 25
_SPACE = re.compile(r"\s*")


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
    """Rows in a list, alone or under one key of an object; or objects one after another."""
    stream = _Stream(file)
    if stream.peek() == "[":
        yield from stream.items()
        if stream.peek():
            raise DataError(f"line {stream.line}: there is more after the end of the list")
    while stream.peek():
        record = stream.record()
        text, keys = stream.last_text, _keys_of_rows(record, columns)
        opening = len(keys) == 1 and re.search(rf'"{re.escape(keys[0])}"\s*:\s*(?=\[)', text)
        if opening:
            line = record.number + text.count("\n", 0, opening.end())
            yield from _Stream(io.StringIO(text[opening.end() :]), line).items()
        else:
            yield record


def _keys_of_rows(record: Record, columns: Columns) -> list[str]:
    """The keys that hold lists of objects, in an object that is no row itself."""
    if record.problem or columns.recognised(record.content) or "messages" in record.content:
        return []
    lists = {key: value for key, value in record.content.items() if isinstance(value, list)}
    return [key for key, rows in lists.items() if rows and isinstance(rows[0], dict)]


class _Stream:
    """Decodes one value at a time, so that a long list needs no more memory than one row."""

    def __init__(self, file: TextIO, line: int = 1) -> None:
        self._file, self._text, self._at, self.line = file, "", 0, line
        self._decode = json.JSONDecoder().raw_decode
        self.last_text = ""

    def peek(self) -> str:
        """The next character that is not a space; empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._move(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def items(self) -> Iterator[Record]:
        self.peek()
        self._move(self._at + 1)
        while self.peek() != "]":
            yield self.record()
            if self.peek() == ",":
                self._move(self._at + 1)
            elif self.peek() != "]":
                raise DataError(f"line {self.line}: is not valid JSON (expected , or ])")
        self._move(self._at + 1)

    def record(self) -> Record:
        while True:
            try:
                value, end = self._decode(self._text, self._at)
                break
            except json.JSONDecodeError as error:
                line = self.line + self._text.count("\n", self._at, error.pos)
                if len(self._text) > _LONGEST_ROW or not self._read_more():
                    raise DataError(f"line {line}: is not valid JSON ({error.msg})") from None
            except (RecursionError, ValueError):
                raise DataError(f"line {self.line}: {_TOO_MUCH}") from None
        self.last_text = self._text[self._at : end]
        record = _record(self.line, value, self.last_text)
        self._move(end)
        return record

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        more = self._file.read(max(_BLOCK, len(self._text) - self._at))
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
