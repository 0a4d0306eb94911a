"""CSV and TSV."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count, islice
from typing import Any, TextIO

from shotpick.errors import DataError
from shotpick.reading import table
from shotpick.reading.columns import Columns
from shotpick.reading.record import Record
from shotpick.reading.text import UNDECODABLE, undecodable

_LONGEST_CELL = 1 << 24
_SAMPLE_LINES = 1000


def delimited(opened: Callable[[], TextIO], columns: Columns, *, tabs: bool) -> Iterator[Record]:
    """Read a CSV or TSV file.

    The separator is the one that gives the best header. `tabs` settles a tie.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    with opened() as file:
        sample = list(islice(file, _SAMPLE_LINES))
    declared = re.fullmatch(r'"?sep=(.)"?\s*', sample[0]) if sample else None
    separators = declared[1] if declared else "\t,;|" if tabs else ",;\t|"
    separator = max(separators, key=lambda one: _header_fit(sample, one, columns))
    dialect: dict[str, Any] = {"delimiter": separator}
    if separator == "\t" and not _uses_quotes(opened):
        dialect["quoting"] = csv.QUOTE_NONE
    elif _is_padded(sample, separator):
        dialect["skipinitialspace"] = True
    with opened() as file:
        rows = _rows(file, dialect)
        yield from table.records(islice(rows, bool(declared), None), columns)


def _header_fit(sample: list[str], separator: str, columns: Columns) -> tuple[int, int]:
    head: list[Record] = []
    with suppress(csv.Error):
        rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
        head += islice(table.filled(Record(0, cells) for cells in rows), table.HEAD)
    return table.find_header(head, columns)[0]


def _is_padded(sample: list[str], separator: str) -> bool:
    """Tell whether the file is typed as `a, b`, so that the spaces are no part of the values."""
    with suppress(csv.Error):
        later = [cell for row in csv.reader(sample, delimiter=separator) for cell in row[1:]]
        unquoted = [cell for cell in later if cell and not {separator, '"', "\n"} & {*cell}]
        return bool(unquoted) and all(cell[0] == " " for cell in unquoted)
    return False


def _uses_quotes(opened: Callable[[], TextIO]) -> bool:
    """Tell whether a file quotes its cells. In many TSV files, a quotation mark is only text."""
    with opened() as file:
        tabs = {line.count("\t") for line in file if line.strip()}
    with opened() as file:
        reader = csv.reader(file, delimiter="\t", strict=True)
        try:
            rows = sum(1 for _ in reader)
        except csv.Error:
            return False
        return rows == reader.line_num or len(tabs) > 1


def _rows(lines: Iterable[str], dialect: dict[str, Any]) -> Iterator[Record]:
    last = ""
    reader = csv.reader((last := line for line in lines), strict=True, **dialect)
    for number in count(1):
        first_line = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            problem = f'has a quotation mark out of place ({error}); inside quotes, write it as ""'
            if reader.line_num > first_line:  # It has swallowed later rows.
                raise DataError(f"row {number}: {problem}") from None
            yield Record(number, last.rstrip("\n"), problem)
        else:
            yield Record(number, cells, UNDECODABLE if any(map(undecodable, cells)) else None)
