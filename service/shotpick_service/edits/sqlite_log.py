"""The default store: one SQLite file."""

import asyncio
import sqlite3
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shotpick_service.edits.log import PAGE, Edit, StoreError, Tail

FORMAT = 1
_SCHEMA = f"""
    PRAGMA journal_mode=WAL;
    CREATE TABLE IF NOT EXISTS logs (selector TEXT PRIMARY KEY, id TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS edits (
        selector TEXT, revision INTEGER, edit TEXT NOT NULL, PRIMARY KEY (selector, revision)
    );
    PRAGMA user_version={FORMAT};
"""


class SqliteLog:
    """A server that takes no edits creates nothing, so it runs on a read-only disk."""

    def __init__(self, folder: Path, selector: str, *, writable: bool) -> None:
        self._path, self._selector = folder / "edits.sqlite", selector
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        if writable:
            with self._transaction("IMMEDIATE"):
                pass

    def __str__(self) -> str:
        return str(self._path)

    async def append(self, edit: Edit) -> int:
        return await asyncio.to_thread(self._append, edit)

    async def read(self, after: int) -> Tail:
        if self._db is None and not self._path.exists():
            return Tail()
        return await asyncio.to_thread(self._read, after)

    async def announce_reload(self, call: str) -> None:
        """There are no other replicas to tell."""

    async def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()

    def _append(self, edit: Edit) -> int:
        with self._transaction("IMMEDIATE") as db:
            revision = self._head(db) + 1
            db.execute(
                "INSERT OR IGNORE INTO logs VALUES (?, ?)", (self._selector, uuid.uuid4().hex)
            )
            db.execute(
                "INSERT INTO edits VALUES (?, ?, ?)", (self._selector, revision, edit.encode())
            )
        return revision

    def _read(self, after: int) -> Tail:
        with self._transaction("DEFERRED") as db:
            log = db.execute("SELECT id FROM logs WHERE selector = ?", (self._selector,)).fetchone()
            rows = db.execute(
                "SELECT edit FROM edits WHERE selector = ? AND revision > ? "
                "ORDER BY revision LIMIT ?",
                (self._selector, after, PAGE),
            )
            return Tail(log and log[0], self._head(db), [Edit.decode(edit) for (edit,) in rows])

    def _head(self, db: sqlite3.Connection) -> int:
        query = "SELECT max(revision) FROM edits WHERE selector = ?"
        return int(db.execute(query, (self._selector,)).fetchone()[0] or 0)

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                self._db = self._db or self._open()
                with self._db:
                    self._db.execute(f"BEGIN {mode}")
                    yield self._db
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot use {self._path}: {error}; check --state-dir") from None

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise StoreError(f"{self._path} has format {found}; upgrade Shotpick")
        if not found:
            db.executescript(_SCHEMA)
        db.execute("PRAGMA synchronous=FULL")
        return db
