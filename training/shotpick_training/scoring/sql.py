"""The `sql` metric: an answer is right if it gives the same rows as the right query."""

import re
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from shotpick import Example
from shotpick.values import as_text
from shotpick_training.errors import TrainingError

SECONDS, MAX_ROWS = 5.0, 100_000
_MAX_VALUE_BYTES, _MAX_RESULT_BYTES = 1 << 20, 64 << 20
_COLUMNS, _SUFFIXES = ("db", "db_id", "database"), (".sqlite", ".sqlite3", ".db")
_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_OPENING = re.compile(r"(?i:\A\s*(?:select|with)\b)|\b(?:SELECT|WITH)\b|(?<=: )(?i:select)\b")
_INNERMOST = re.compile(r"'[^']*'|\([^()]*\)")


def looks_like_sql(text: str) -> bool:
    return re.match(r"(?is)\s*(select|with)\b", text) is not None


def _query_in(answer: str) -> str:
    """Cut off a sentence before a query, and one after its semicolon."""
    if not (opening := _OPENING.search(answer)):
        return answer
    before, query = answer[: opening.start()], answer[opening.start() :]
    if re.search(r"(?i)^\s*(?:delete|insert|update|create|drop|replace)\b|--[^\n]*$", before):
        return answer
    ends = (end.end() for end in islice(re.finditer(";", query), 50))
    end = next((end for end in ends if sqlite3.complete_statement(query[:end])), len(query))
    return query if ";" in query[end:] else query[:end].partition("`" if "`" in before else "\0")[0]


def comparison_on(path: Path) -> Callable[[str, Example], float]:
    """Compare queries on one SQLite file, or on the file in a folder that each example names."""
    if not Path(path).is_dir():
        return Database(path).compare
    files = sorted(file for file in Path(path).rglob("*") if file.suffix in _SUFFIXES)
    named = {name: file for file in files for name in (file.stem, file.name)}
    named |= {file.relative_to(path).as_posix(): file for file in files}
    opened = lru_cache(256)(Database)

    def compare(answer: str, example: Example) -> float:
        name = next((example.metadata[key] for key in _COLUMNS if key in example.metadata), None)
        if name is None:
            raise TrainingError(
                f"--database is a folder, so example {example.id!r} needs a column that names its "
                f"file: {', '.join(_COLUMNS)}"
            )
        if as_text(name) not in named:
            raise TrainingError(
                f"example {example.id!r} names the database {name!r}, but {path} has no such file "
                f"that ends in {', '.join(_SUFFIXES)}"
            )
        return opened(named[as_text(name)]).compare(answer, example)

    return compare


class Database:
    """A SQLite file to run queries on.

    An LLM writes what runs here, so it may only read, for a while, and not without end.
    """

    def __init__(self, path: Path) -> None:
        self._address = f"{Path(path).absolute().as_uri()}?mode=ro"
        self._wanted = lru_cache(4096)(self._rows)
        try:
            self._rows("SELECT count(*) FROM sqlite_master")
        except sqlite3.Error as error:
            raise TrainingError(f"--database {path} is no readable SQLite file: {error}") from None

    def compare(self, answer: str, example: Example) -> float:
        """Tell whether two queries return the same rows.

        Order counts if the right one has ORDER BY.
        """
        right = outer = as_text(example.output)
        try:
            wanted = self._wanted(right)
        except sqlite3.Error as error:
            raise TrainingError(
                f"the query of example {example.id!r} fails on --database: {error}"
            ) from None
        try:
            given = self._rows(_query_in(answer))
        except (sqlite3.Error, ValueError):
            return 0.0
        while _INNERMOST.search(outer):
            outer = _INNERMOST.sub(" ", outer)
        ordered = re.search(r"(?i)\border\s+by\b", outer)
        return float(given == wanted if ordered else Counter(given) == Counter(wanted))

    def _rows(self, query: str) -> list[tuple[Any, ...]]:
        deadline, rows, size = time.monotonic() + SECONDS, [], 0
        with closing(sqlite3.connect(self._address, uri=True)) as db:
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
            db.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
            )
            db.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            if (cursor := db.execute(query)).description is None:
                raise sqlite3.DataError("it is no query")
            for row in cursor:
                rows.append(tuple(round(v, 6) if isinstance(v, float) else v for v in row))
                size += sum(len(v) for v in row if isinstance(v, str | bytes))
                if len(rows) > MAX_ROWS or size > _MAX_RESULT_BYTES:
                    raise sqlite3.DataError(f"it gives over {MAX_ROWS:,} rows or 64 MB")
        return rows
