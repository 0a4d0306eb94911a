"""One reader for every file that a command takes."""

from shotpick.reading.columns import Columns
from shotpick.reading.examples import (
    ExampleFile,
    ExampleSource,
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
    "ExampleSource",
    "Record",
    "RowFile",
    "as_examples",
    "hints_of",
    "origin_of",
    "read_examples",
]
