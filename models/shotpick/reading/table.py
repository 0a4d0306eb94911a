"""From rows of text cells to records: what CSV files and spreadsheets share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest

from shotpick.errors import DataError
from shotpick.reading.columns import Columns
from shotpick.reading.logs import is_log
from shotpick.reading.record import Record

HEAD = 30
"""The header is looked for among this many rows that are not blank."""


def filled(rows: Iterable[Record]) -> Iterator[Record]:
    return (row for row in rows if row.problem or any(map(str.strip, row.content)))


def find_header(head: Sequence[Record], columns: Columns) -> tuple[tuple[int, int], int]:
    """Find the header, and say how convincing it is. Titles and notes may stand above it."""
    fits = [
        (0, 0) if row.problem else (columns.recognised(row.content), _width(row.content))
        for row in head
    ]
    if not fits:
        return (0, 0), 0
    known = max(count for count, _ in fits)
    widths = Counter(width for _, width in fits)
    usual = max(widths, key=lambda width: (widths[width], width))
    # A one-word title can read like a column's name, so prefer a row as wide as most are.
    ranks = [(count == known, width >= usual) for count, width in fits]
    place = ranks.index(max(ranks))
    return fits[place], place


def _width(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def records(rows: Iterable[Record], columns: Columns) -> Iterator[Record]:
    """Return the rows under the header, by column."""
    rows = filled(rows)
    head = list(islice(rows, HEAD))
    if not head:
        return
    _, place = find_header(head, columns)
    header = head[place]
    if header.problem:
        raise DataError(f"row {header.number}: {header.problem}")
    names = [" ".join(cell.split()) for cell in header.content]
    if repeated := [n for n, count in Counter(map(str.casefold, names)).items() if n and count > 1]:
        raise DataError(f'row {header.number}: two columns are called "{repeated[0]}"')
    first: list[str] = next((row.content for row in head[place + 1 :] if not row.problem), [])
    try:
        columns.input_columns([name for name in names if name])
    except DataError as error:
        if columns.inputs or not is_log(dict(zip(names, first, strict=False))):
            raise DataError(f"row {header.number}, the header: {error}") from None
    for row in chain(head[place + 1 :], rows):
        if row.problem or row.content != header.content:  # Joined files repeat their header.
            yield row if row.problem else _by_column(row, names)


def _by_column(row: Record, names: list[str]) -> Record:
    pairs = list(zip_longest(names, row.content, fillvalue=""))
    # A first column without a name is the index that pandas and R write.
    if stray := [i for i, (name, cell) in enumerate(pairs) if i and not name and cell.strip()]:
        problem = (
            f"cell {stray[0] + 1} has no header; name its column, or put quotes around text "
            "that holds the separator"
        )
        return Record(row.number, row.content, problem)
    return Record(row.number, {name: cell for name, cell in pairs if name})
