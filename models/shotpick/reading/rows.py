"""Telling a file's format, and reading its rows."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from shotpick.errors import DataError
from shotpick.reading.chat import as_one_row
from shotpick.reading.columns import Columns
from shotpick.reading.delimited import delimited
from shotpick.reading.events import LINES_TO_TELL, are_events, gathered
from shotpick.reading.frames import rows_within
from shotpick.reading.json_rows import json_document, json_lines
from shotpick.reading.logs import find_log, is_log
from shotpick.reading.parquet import parquet
from shotpick.reading.record import Record
from shotpick.reading.spans import spans_in
from shotpick.reading.text import find_encoding, open_text

Kind = Literal["jsonl", "json", "csv", "xlsx", "parquet", "yaml"]

_MAGIC: dict[bytes, Kind] = {b"PK\x03\x04": "xlsx", b"PAR1": "parquet"}
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "is an old or password-protected Excel file; save it as plain xlsx",
    b"\x1f\x8b\x08": "is compressed; unpack it first",
}
_LIST_OF_MESSAGES = re.compile(r'\[\s*\{.{0,2000}?"(?:role|parts|kwargs|content)"\s*:')


class RowFile:
    """A file's rows, one at a time. It can be read again, even if it is a pipe."""

    def __init__(
        self, path: str | os.PathLike[str], columns: Columns, *, whole_logs: bool = False
    ) -> None:
        """Open a file. Without `whole_logs`, a conversation comes as an input and an output."""
        self._whole_logs, self._by_item = whole_logs, False
        self.path, self.columns = Path(path), columns

    def __iter__(self) -> Iterator[Record]:
        """Yield the rows.

        A bad row is a record with a problem. `DataError` means that the rest is unreadable.
        """
        try:
            for record in self._numbered():
                yield record if record.problem or self._whole_logs else self._unwrapped(record)
        except OSError as error:
            raise DataError(f"{self.path}: cannot read it: {error.strerror}") from None
        except DataError as error:
            comma = "," if str(error).startswith(("line ", "row ", "item ")) else ":"
            raise DataError(f"{self.path}{comma} {error}") from None

    @property
    def unit(self) -> str:
        """What a record's number counts. It is known once reading has begun."""
        return "item" if self._by_item else "row" if self.is_table else "line"

    @property
    def is_table(self) -> bool:
        return self.kind in ("csv", "xlsx", "parquet")

    @cached_property
    def stored(self) -> Path:
        """The file itself, or a private copy of what came through a pipe."""
        if self.path.is_file():
            return self.path
        with self.path.open("rb") as pipe, tempfile.NamedTemporaryFile(delete=False) as copy:
            weakref.finalize(self, os.unlink, copy.name)
            shutil.copyfileobj(pipe, copy)
        return Path(copy.name)

    @cached_property
    def kind(self) -> Kind:
        """The file's format. Its content decides first, since files are often named wrongly."""
        with self.stored.open("rb") as file:
            magic = file.read(4)
        if problem := next((why for mark, why in _REFUSED.items() if magic.startswith(mark)), None):
            raise DataError(problem)
        if magic in _MAGIC:
            return _MAGIC[magic]
        with open_text(self.stored, self._encoding) as text:
            first, _, _ = (head := text.read(1 << 16).lstrip()).partition("\n")
        suffix = self.path.suffix.lower()
        if suffix in (".yaml", ".yml"):
            return "yaml"
        if head.startswith("[") and suffix not in (".csv", ".tsv"):
            if suffix in (".jsonl", ".ndjson") and _LIST_OF_MESSAGES.match(first):
                return "jsonl"
            return "json" if head[1:].lstrip()[:1] in "{]" else "jsonl"
        if head.startswith("{"):
            whole = first.rstrip().endswith("}") and first != head.rstrip()
            return "jsonl" if whole or (suffix == ".jsonl" and len(first.strip()) > 1) else "json"
        return "jsonl" if suffix in (".jsonl", ".ndjson", ".json") else "csv"

    @cached_property
    def _encoding(self) -> str:
        return self.columns.encoding or find_encoding(self.stored, str(self.path))

    def _numbered(self) -> Iterator[Record]:
        """Number the rows.

        Those that share a line are numbered as items, so that each can be found.
        """
        records: Iterator[Record] = (
            span for record in self._records() for span in spans_in(record)
        )
        head = [*islice(records, LINES_TO_TELL)]
        records = chain(head, records)
        if are_events(head, self.columns):
            self._by_item = self.kind == "json"
            return gathered(records)
        if self.is_table:
            return records
        head = list(islice(records, 2))
        lone = len(head) == 1 and not (head[0].problem or is_log(head[0].content))
        if lone and (rows := rows_within(head[0].content, self.columns)):
            head, self._by_item = [Record(0, row) for row in rows], True
        self._by_item |= self.kind == "json"
        self._by_item |= len(head) == 2 and head[0].number == head[1].number
        if not self._by_item:
            return chain(head, records)
        return (r._replace(number=number) for number, r in enumerate(chain(head, records), 1))

    def _records(self) -> Iterator[Record]:
        if self.kind == "xlsx":
            from shotpick.reading.workbook import workbook  # A server should not pay its import.

            yield from workbook(self.stored, self.columns)
        elif self.kind == "parquet":
            yield from parquet(self.stored)
        elif self.kind == "yaml":
            from shotpick.reading.yaml_rows import yaml_rows

            with open_text(self.stored, self._encoding) as file:
                yield from yaml_rows(file)
        elif self.kind == "csv":
            opened = partial(open_text, self.stored, self._encoding)
            yield from delimited(opened, self.columns, tabs=self.path.suffix.lower() == ".tsv")
        else:
            with open_text(self.stored, self._encoding) as file:
                by_line = self.kind == "jsonl"
                yield from json_lines(file) if by_line else json_document(file, self.columns)

    def _unwrapped(self, record: Record) -> Record:
        row = record.content
        if self.columns.inputs or (log := find_log(row)) is None:
            return record
        try:
            return Record(record.number, as_one_row(log))
        except DataError as error:
            return Record(record.number, row, str(error))
