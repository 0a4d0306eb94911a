"""A row as it stands in a file."""

from typing import Any, NamedTuple


class Record(NamedTuple):
    """One row of a file, with its number."""

    number: int
    """Its line or row, counted from 1 as an editor or a spreadsheet shows it."""
    content: Any
    """Its values by column; or whatever could be read, if there is a `problem`."""
    problem: str | None = None
