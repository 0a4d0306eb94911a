"""One reader for every file that a command takes."""

from shotpick.reading.columns import Columns
from shotpick.reading.examples import (
    ExampleFile,
    Rows,
    as_examples,
    hints_of,
    origin_of,
    read_examples,
)
from shotpick.reading.record import Record
from shotpick.reading.rows import RowFile

__all__ = [
    "Columns",
    "ExampleFile",
    "Record",
    "RowFile",
    "Rows",
    "as_examples",
    "hints_of",
    "origin_of",
    "read_examples",
]
