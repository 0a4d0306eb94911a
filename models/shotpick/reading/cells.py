"""Values in tables, where a cell may be empty and a list has to be written as JSON."""

import json
from contextlib import suppress
from typing import Any

from shotpick.errors import DataError
from shotpick.reading.columns import named


def is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(is_empty, value.values()))
    return value is None or (isinstance(value, str) and not value.strip())


def from_json(name: str, cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    try:
        return json.loads(cell.lower() if cell.lower() in ("true", "false") else cell)
    except (ValueError, RecursionError):
        raise DataError(f'"{name}" must be written as JSON, such as 2 or ["a", "b"]') from None


def metadata(rest: dict[str, Any]) -> dict[str, Any]:
    """Return a row's remaining columns, with the object in its `metadata` column merged in."""
    if not (column := named(rest, "metadata")):
        return rest
    given = rest.pop(column)
    with suppress(DataError):
        if isinstance(found := from_json(column, given), dict):
            return rest | found
    return rest if given is None else rest | {column: given}
