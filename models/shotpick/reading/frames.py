"""Whole tables inside one value: pandas's JSON, and rows that Python code holds."""

import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from shotpick.errors import DataError
from shotpick.reading.columns import Columns
from shotpick.reading.logs import is_log
from shotpick.reading.record import Record
from shotpick.schema.examples import Example


def rows_within(value: Any, columns: Columns) -> list[Any] | None:
    """Return the rows of an object that is a table by column, by index, or split into names and
    data.
    """
    if not (isinstance(value, Mapping) and value):
        return None
    parts = list(value.values())
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        cells = value["data"]
        if all(isinstance(row, list) and len(row) == len(value["columns"]) for row in cells):
            return [dict(zip(map(str, value["columns"]), row, strict=True)) for row in cells]
    named = columns.recognised([str(name) for name in value])
    if named and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        chat = any(isinstance(item, dict) and "role" in item for item in parts[0])
        return (
            None
            if chat
            else [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
        )
    if not all(isinstance(part, Mapping) and part for part in parts):
        return None
    if not named:
        return parts if columns.recognised([str(name) for name in parts[0]]) else None
    indexed = "input" not in value or all(str(key).isdigit() for key in parts[0])
    if indexed and all(part.keys() == parts[0].keys() for part in parts):
        return [{name: part[key] for name, part in value.items()} for key in parts[0]]
    return None


def plain(value: Any) -> Any:
    """Return a value as JSON has it. NaN is a missing value, and a date is text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if (isinstance(value, float) and math.isnan(value)) or type(value).__name__ in (
        "NAType",
        "NaTType",
    ):
        return None
    if isinstance(value, Image.Image):
        value.save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()
    simple = (str, int, float, bytes, os.PathLike)
    return value if value is None or isinstance(value, simple) else str(value)


def without_padding(row: dict[str, Any]) -> dict[str, Any]:
    """Drop a log's nulls at every depth, since Arrow gives each call the fields of all others."""

    def stripped(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: stripped(item) for name, item in value.items() if item is not None}
        return [*map(stripped, value)] if isinstance(value, list) else value

    return dict(stripped(row)) if is_log(row) else row


def with_label_names(row: dict[str, Any], names: Mapping[str, list[str]]) -> dict[str, Any]:
    """Replace Hugging Face's class numbers by their names. -1 stands for no label."""
    for column, classes in names.items():
        if isinstance(number := row.get(column), int):
            row[column] = classes[number] if 0 <= number < len(classes) else None
    return row


class MemoryRows:
    """Dicts, a pandas frame or a Hugging Face data set, read as a `RowFile` is."""

    path, unit, kind = Path("the examples"), "item", "memory"

    def __init__(self, source: Any, columns: Columns) -> None:
        self.columns, self.is_table = columns, hasattr(source, "to_dict")
        features = getattr(source, "features", None) or {}
        self._names = {c: kind.names for c, kind in features.items() if hasattr(kind, "names")}
        if hasattr(source, "iloc") and hasattr(source, "columns"):
            source = source.to_dict("records")
        elif isinstance(source, Mapping):
            source = rows_within(source, columns)
        if not isinstance(source, Iterable) or isinstance(source, bytes):
            raise DataError(
                "examples must be a list of dicts, a pandas frame, one split of a Hugging Face "
                "data set, or a file's path"
            )
        self._rows = list(source)

    def __iter__(self) -> Iterator[Record]:
        for number, row in enumerate(self._rows, 1):
            if isinstance(row, Example):
                yield Record(number, row.model_dump())
            elif isinstance(row, Mapping):
                cells = with_label_names(plain(row), self._names)
                yield Record(number, without_padding(cells) if self.is_table else cells)
            else:
                yield Record(number, row, f"is a {type(row).__name__}, and not a dict of columns")
