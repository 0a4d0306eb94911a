"""The default store: one SQLite file."""

import asyncio
import sqlite3
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shotpick_service.edits.log import (
    PAGE,
    STAMP,
    AnotherLogError,
    Compacted,
    Edit,
    StoreError,
    Tail,
    stamp_of,
)

FORMAT = 2
"""2 added the tables of snapshots. A file of 1 gains them when it is first opened for writing."""
_SCHEMA = f"""
    PRAGMA journal_mode=WAL;
    CREATE TABLE IF NOT EXISTS logs (selector TEXT PRIMARY KEY, id TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS edits (
        selector TEXT, revision INTEGER, edit TEXT NOT NULL, PRIMARY KEY (selector, revision)
    );
    CREATE TABLE IF NOT EXISTS snapshots (
        selector TEXT PRIMARY KEY, name TEXT, revision INTEGER, chunks INTEGER, stamps TEXT
    );
    CREATE TABLE IF NOT EXISTS chunks (
        selector TEXT, name TEXT, number INTEGER, edit TEXT NOT NULL, PRIMARY KEY (name, number)
    );
    PRAGMA user_version={FORMAT};
"""


class SqliteLog:
    """A server that takes no edits creates nothing, so it runs on a read-only disk."""

    def __init__(self, folder: Path, selector: str, *, writable: bool) -> None:
        self._path, self._selector = folder / "edits.sqlite", selector
        self._lock, self._writable = threading.Lock(), writable
        self._format = self._inode = 0
        self._db: sqlite3.Connection | None = None
        if writable:
            with self._transaction("IMMEDIATE"):
                pass

    def __str__(self) -> str:
        return str(self._path)

    async def append(self, edit: Edit, log: str | None = None) -> int:
        return await asyncio.to_thread(self._append, edit, log)

    async def read(self, after: int) -> Tail:
        if self._db is None and not self._path.exists():
            return Tail()
        return await asyncio.to_thread(self._read, after)

    async def snapshot(self) -> Compacted | None:
        query = "SELECT name, id, stamps, chunks FROM snapshots NATURAL JOIN logs"
        found = await self._one(f"{query} WHERE selector = ?", self._selector)
        return Compacted(*found) if found else None

    async def chunk(self, name: str, number: int) -> Edit | None:
        found = await self._one(
            "SELECT edit FROM chunks WHERE name = ? AND number = ?", name, number
        )
        return await asyncio.to_thread(Edit.decode, found[0]) if found else None

    async def put_chunk(self, name: str, number: int, stored: str) -> None:
        await self._one(
            "INSERT INTO chunks VALUES (?, ?, ?, ?)", self._selector, name, number, stored
        )

    async def commit(self, snapshot: Compacted) -> bool:
        return await asyncio.to_thread(self._commit, snapshot)

    async def scrub(self) -> None:
        def rewrite() -> None:
            with self._transaction("DEFERRED") as db:
                db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

        await asyncio.to_thread(rewrite)

    async def forget(self) -> None:
        """Remove this selector's log, once another store holds it."""

        def delete() -> None:
            with self._transaction("IMMEDIATE") as db:
                for table in ("logs", "edits", "snapshots", "chunks"):
                    db.execute(f"DELETE FROM {table} WHERE selector = ?", (self._selector,))

        await asyncio.to_thread(delete)
        await self.scrub()

    async def announce_reload(self, call: str) -> None:
        """There are no other replicas to tell."""

    async def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()

    async def _one(self, statement: str, *values: object) -> Any:
        def run() -> Any:
            with self._transaction("DEFERRED") as db:
                return db.execute(statement, values).fetchone()

        return await asyncio.to_thread(run)

    def _append(self, edit: Edit, log: str | None) -> int:
        with self._transaction("IMMEDIATE") as db:
            found, _, head = self._state(db)
            if log and log != found:
                raise AnotherLogError
            db.execute(
                "INSERT OR IGNORE INTO logs VALUES (?, ?)", (self._selector, uuid.uuid4().hex)
            )
            db.execute(
                "INSERT INTO edits VALUES (?, ?, ?)", (self._selector, head + 1, edit.encode())
            )
        return head + 1

    def _read(self, after: int) -> Tail:
        with self._transaction("DEFERRED") as db:
            log, base, head = self._state(db)
            rows = db.execute(
                "SELECT edit FROM edits WHERE selector = ? AND revision > ? ORDER BY revision "
                "LIMIT ?",
                (self._selector, after, PAGE if after >= base else 0),
            )
            edits = [Edit.decode(edit) for (edit,) in rows]
            return Tail(log, head, edits, None, self._stamp(db, after, base), base)

    def _commit(self, snapshot: Compacted) -> bool:
        selector, revision = self._selector, snapshot.revision
        with self._transaction("IMMEDIATE") as db:
            log, base, _ = self._state(db)
            (count,) = db.execute(
                "SELECT count(*) FROM chunks WHERE name = ?", (snapshot.name,)
            ).fetchone()
            same = (
                log == snapshot.log and self._stamp(db, revision, base) == snapshot.stamps[-STAMP:]
            )
            if count != snapshot.chunks or (log and not (same and revision >= base)):
                db.execute("DELETE FROM chunks WHERE name = ?", (snapshot.name,))
                return False
            db.execute("REPLACE INTO logs VALUES (?, ?)", (selector, snapshot.log))
            about = (selector, snapshot.name, revision, count, snapshot.stamps)
            db.execute("REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?)", about)
            db.execute("DELETE FROM chunks WHERE selector = ? AND name != ?", about[:2])
            db.execute(
                "DELETE FROM edits WHERE selector = ? AND revision <= ?", (selector, revision)
            )
        return True

    def _state(self, db: sqlite3.Connection) -> tuple[str | None, int, int]:
        """The log's id, the snapshot's revision and the last revision."""

        def value(what: str, table: str) -> Any:
            query = f"SELECT {what} FROM {table} WHERE selector = ?"
            return (db.execute(query, (self._selector,)).fetchone() or [None])[0]

        if self._format < FORMAT:  # A server that may write could have migrated it since.
            (self._format,) = db.execute("PRAGMA user_version").fetchone()
        base = (self._format > 1 and value("revision", "snapshots")) or 0
        return value("id", "logs"), base, value("max(revision)", "edits") or base

    def _stamp(self, db: sqlite3.Connection, revision: int, base: int) -> str:
        if 0 < revision <= base:
            query = "SELECT substr(stamps, ?, ?) FROM snapshots WHERE selector = ?"
            return str(
                db.execute(query, (STAMP * (revision - 1) + 1, STAMP, self._selector)).fetchone()[0]
            )
        query = "SELECT edit FROM edits WHERE selector = ? AND revision = ?"
        found = db.execute(query, (self._selector, revision)).fetchone()
        return stamp_of(found[0]) if found else ""

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                # If the file was removed or replaced, edits would go to one that nobody can find.
                if self._db and not (
                    self._path.exists() and self._path.stat().st_ino == self._inode
                ):
                    self._db.close()
                    self._db = None
                self._db = self._db or self._open()
                with self._db:
                    self._db.execute(f"BEGIN {mode}")
                    yield self._db
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot use {self._path}: {error}; check --state-dir") from None

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        (self._format,) = db.execute("PRAGMA user_version").fetchone()
        if self._format > FORMAT:
            raise StoreError(f"{self._path} has format {self._format}; upgrade Shotpick")
        if not self._format or (self._writable and self._format < FORMAT):
            db.executescript(_SCHEMA)
        db.execute("PRAGMA synchronous=FULL")
        self._inode = self._path.stat().st_ino
        return db
