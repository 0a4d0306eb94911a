"""From a file's rows to examples."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pydantic import ValidationError

from shotpick.errors import DataError, first_problem
from shotpick.reading import cells
from shotpick.reading.columns import Columns, named
from shotpick.reading.findings import Findings
from shotpick.reading.pictures import load_image
from shotpick.reading.record import Record
from shotpick.reading.rows import RowFile
from shotpick.runtime.arrays import Ints
from shotpick.schema.examples import Example, Identities
from shotpick.schema.origin import Origin, parse_origin

logger = logging.getLogger("shotpick")

Check = Callable[[Example], object]


def read_examples(
    path: str | os.PathLike[str], *, check: Check | None = None, columns: Columns | None = None
) -> list[Example]:
    """Every distinct example in a file. A malformed row is refused with its file and line.

    Duplicates, empty cells and conflicting labels are logged as warnings.

    Args:
        path: The file. Its format is told by its content.
        check: Sees each example, and may refuse it by raising a `DataError`.
        columns: Which columns to read, where they do not have usual names.
    """
    return list(ExampleFile(path, check=check, columns=columns))


class ExampleFile:
    """`read_examples`, one row at a time."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        check: Check | None = None,
        columns: Columns | None = None,
        unseen: "ExampleFile | None" = None,
    ) -> None:
        """`unseen` is a file, already read, whose questions should not be in this one."""
        self._rows, self._check, self._unseen = RowFile(path, columns or Columns()), check, unseen
        self.origin: Origin | None = None
        """Set while reading, if the file is a server's export."""
        self.findings: Findings | None = None
        """Set, and logged, once the file has been read to its end."""

    def __iter__(self) -> Iterator[Example]:
        rows, identities, findings = self._rows, Identities(), self.findings
        self.origin = None
        for record in rows:
            findings = Findings(rows.unit) if findings is None else findings
            try:
                if (example := self._example(record, findings)) and identities.is_new(example):
                    yield example
            except DataError as error:
                raise DataError(f"{rows.path}, {rows.unit} {record.number}: {error}") from None
        if findings is not None and self.findings is None:
            self.findings = findings
            self._warn(findings)
            if self._unseen:
                self._unseen.warn_of_overlap(findings.questions)
        if not findings:
            raise DataError(f"{rows.path}: holds no examples; a row needs an input and an output")

    def warn_of_overlap(self, pool: Ints) -> None:
        """Log the rows that ask one of a pool's questions, given as their fingerprints."""
        self._warn(self.findings.overlap(pool) if self.findings else ())

    def _warn(self, notes: Iterable[str]) -> None:
        for note in notes:
            logger.warning("%s: %s", self._rows.path, note)

    def _example(self, record: Record, findings: Findings) -> Example | None:
        if record.problem:
            raise DataError(record.problem)
        if origin := parse_origin(record.content):
            if self.origin:
                raise DataError("starts a second export; a bundle can follow only one")
            self.origin = origin
            return None
        first_reading, is_table = self.findings is None, self._rows.unit == "row"
        fields = _fields(dict(record.content), self._rows.columns, is_table=is_table)
        if is_table and (cells.is_empty(fields["input"]) or fields["output"] is None):
            findings.empty += [record.number] * first_reading
            return None
        if fields.get("image") is not None:
            fields["image"] = load_image(fields["image"], self._rows.path.parent)
        try:
            example = Example.model_validate(fields)
        except ValidationError as error:
            field, problem = first_problem(error)
            raise DataError(f'"{field}" {problem}' if field else problem) from None
        if self._check:
            self._check(example)
        if first_reading:
            findings.add(record.number, example)
        return example


def _fields(row: dict[str, Any], columns: Columns, *, is_table: bool) -> dict[str, Any]:
    """An example's fields. Every other column becomes metadata."""
    names = [*row]
    fields = {"input": columns.input_of(row)}
    if (output := columns.output_column(names)) not in row:
        raise DataError(f'"{output}" cannot be both the input and the output')
    fields["output"] = row.pop(output)
    if is_table:
        row = {name: value for name, value in row.items() if not cells.is_empty(value)}
        if isinstance(fields["output"], str) and not fields["output"].strip():
            fields["output"] = None
    for name in ("id", "choices", "image"):
        if column := named(row, name):
            fields[name] = row.pop(column)
    if is_table and "choices" in fields:
        fields["choices"] = cells.from_json("choices", fields["choices"])
    return {**fields, "metadata": cells.metadata(row)}


def origin_of(examples: Iterable[Example]) -> Origin | None:
    """The origin of examples that have been read from an export."""
    return examples.origin if isinstance(examples, ExampleFile) else None
