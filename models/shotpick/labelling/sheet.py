"""Writes the sheet that a person corrects, and that `index` and `train` read back."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from shotpick.errors import DataError
from shotpick.reading.sheets import guarded
from shotpick.values import as_text

_KINDS = (".xlsx", ".csv", ".jsonl")
_CELL_CHARS = 32_767
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

Row = dict[str, Any]


def check_sheet(path: Path) -> None:
    if path.suffix.lower() not in _KINDS:
        raise DataError(f"{path} must end in {', '.join(_KINDS)}")
    if path.exists():
        raise DataError(f"{path} exists, and may hold someone's corrections; choose another --out")


def write_sheet(path: Path, rows: Sequence[Row], labels: Sequence[str]) -> None:
    """Write the rows. A workbook offers the `labels` in a list beside each answer."""
    check_sheet(path)
    names, kind = [*dict.fromkeys(name for row in rows for name in row)], path.suffix.lower()
    table = [
        ["" if row.get(name) is None else as_text(row[name]) for name in names] for row in rows
    ]
    try:
        if kind == ".xlsx":
            _workbook(names, table, labels).save(path)
        elif kind == ".csv":
            with path.open("x", encoding="utf-8-sig", newline="") as file:
                csv.writer(file).writerows([*map(guarded, line)] for line in [names, *table])
        else:
            lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            path.write_text("".join(lines), encoding="utf-8")
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}") from None


def _workbook(names: list[str], table: list[list[str]], labels: Sequence[str]) -> openpyxl.Workbook:
    book = openpyxl.Workbook()
    sheet: Any = book.active
    sheet.title, sheet.freeze_panes = "Examples", "A2"
    for row, line in enumerate([names, *table], 1):
        for column, text in enumerate(line, 1):
            _put(sheet.cell(row, column), text)
    for cell in sheet[1]:
        longest = max(len(line[cell.column - 1]) for line in [names, *table])
        cell.font, sheet.column_dimensions[cell.column_letter].width = (
            Font(b=True),
            min(80, longest + 4),
        )
    if labels:
        listed = book.create_sheet("Labels")
        listed.sheet_state = "hidden"
        for row, label in enumerate(labels, 1):
            _put(listed.cell(row, 1), label)
        offered = DataValidation("list", f"Labels!$A$1:$A${len(labels)}", allow_blank=True)
        letter = get_column_letter(1 + names.index("output"))
        offered.add(f"{letter}2:{letter}{1 + len(table)}")
        sheet.add_data_validation(offered)
    return book


def _put(cell: Any, text: str) -> None:
    """Fill a cell with text that stays text, also when a person edits it."""
    text = _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(text) > _CELL_CHARS:
        raise DataError(f"a text has over the {_CELL_CHARS:,} characters of a cell; write .jsonl")
    cell.value = text or None
    cell.data_type, cell.number_format = "s" if text else "n", "@"
    cell.alignment = Alignment(wrap_text=True, vertical="top")
