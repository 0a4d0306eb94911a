"""Keeps text from being run as a formula in a CSV sheet that Shotpick wrote."""

import re
from typing import Any

LABELLED_BY = "labelled_by"
"""The column that says where a row's answer came from, and that marks such a sheet."""

_RISKY = re.compile(r"'*[=+\-@\t\r]")


def guarded(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would take for a formula."""
    return f"'{text}" if _RISKY.match(text) else text


def unguarded(row: dict[str, Any]) -> dict[str, Any]:
    """Undo `guarded`, in a row of such a sheet."""
    if LABELLED_BY not in row:
        return row
    return {
        name: cell.removeprefix("'") if isinstance(cell, str) and _RISKY.match(cell) else cell
        for name, cell in row.items()
    }
