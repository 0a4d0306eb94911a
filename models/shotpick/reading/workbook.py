"""Excel workbooks. Every cell is read as text, as it is from a CSV file."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from shotpick.errors import DataError
from shotpick.reading import table
from shotpick.reading.columns import Columns, named
from shotpick.reading.record import Record


def workbook(path: Path, columns: Columns) -> Iterator[Record]:
    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                yield from table.records(_rows(_sheet(book, columns)), columns)
        except DataError:
            raise
        except Exception as error:  # A damaged archive fails in zipfile, zlib or the XML parser.
            raise DataError(f"is not a readable xlsx workbook ({error})") from None


def _sheet(book: Any, columns: Columns) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if columns.sheet:
        if title := named(sheets, columns.sheet):
            return sheets[title]
        raise DataError(f"has no sheet {columns.sheet!r}; it has {list(sheets)}")
    known = {
        title: table.find_header([*islice(table.filled(_rows(s)), table.HEAD)], columns)[0][0]
        for title, s in sheets.items()
        if s.sheet_state == "visible"
    }
    best = [title for title, count in known.items() if count == max(known.values())]
    if len(best) > 1 and known[best[0]]:
        raise DataError(f"the sheets {best} all hold such rows; choose one with --sheet")
    return sheets[best[0]]


def _rows(sheet: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # Some programs record the wrong size.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield Record(number, [_text(cell) for cell in cells])


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        # A format such as 000 or 0.00 is how a code like 007 survives in a spreadsheet.
        if digits := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or ""):
            decimals = len(digits[2] or "")
            if round(value, decimals) == value:
                return f"{value:0{len(digits[0])}.{decimals}f}"
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return unescape(str(value)).replace("\r\n", "\n")
