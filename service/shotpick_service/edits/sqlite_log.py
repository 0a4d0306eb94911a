"""The default store of edits: one SQLite file."""

import asyncio
import sqlite3
import uuid
from pathlib import Path
from typing import Any

from shotpick_service.edits.log import PAGE, STAMP, Edit, Position, Snapshot, Tail, stamp_of
from shotpick_service.pages import first_page
from shotpick_service.stores.sqlite import StateFile

FORMAT = 2
"""A file of format 1 gains the tables of snapshots when it is first opened for writing."""

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS logs (selector TEXT PRIMARY KEY, id TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS edits (
        selector TEXT, revision INTEGER, edit TEXT NOT NULL, PRIMARY KEY (selector, revision)
    );
    CREATE TABLE IF NOT EXISTS snapshots (
        selector TEXT PRIMARY KEY, name TEXT, revision INTEGER, chunks INTEGER, stamps TEXT
    );
    CREATE TABLE IF NOT EXISTS chunks (
        selector TEXT, name TEXT, number INTEGER, edit TEXT NOT NULL, PRIMARY KEY (name, number)
    )
"""
_TOUCHED_SINCE = """
    SELECT 1 FROM edits WHERE selector = ? AND revision > ?
    AND coalesce(json_extract(edit, '$.namespace'), '') IN ('', ?)
"""


class SqliteLog:
    """A log of edits in SQLite. Several selectors and processes may share its file."""

    def __init__(self, folder: Path, selector: str, *, writable: bool) -> None:
        self._file = StateFile(folder / "edits.sqlite", FORMAT, _SCHEMA, migrate=writable)
        self._selector = selector
        if writable:
            with self._file.transaction(write=True):
                pass

    def __str__(self) -> str:
        return str(self._file.path)

    async def append(self, edit: Edit, seen: Position | None = None) -> int | None:
        selector, stored = self._selector, await asyncio.to_thread(edit.encode)

        def append(db: sqlite3.Connection) -> int | None:
            _, base, head = self._state(db)
            if seen and (
                seen.revision < base
                or self._stamp(db, seen.revision, base) != seen.stamp
                or db.execute(_TOUCHED_SINCE, (selector, seen.revision, edit.namespace)).fetchone()
            ):
                return None
            db.execute("INSERT OR IGNORE INTO logs VALUES (?, ?)", (selector, uuid.uuid4().hex))
            db.execute("INSERT INTO edits VALUES (?, ?, ?)", (selector, head + 1, stored))
            return head + 1

        return await self._file.run(append, write=True)

    async def read(self, after: int) -> Tail:
        def read(db: sqlite3.Connection) -> Tail:
            log, base, head = self._state(db)
            query = "SELECT edit FROM edits WHERE selector = ? AND revision > ? ORDER BY revision"
            rows = db.execute(query, (self._selector, after if after >= base else head))
            page = first_page((edit for (edit,) in rows), len, PAGE)
            rows.close()
            return Tail(log, head, [*map(Edit.decode, page)], self._stamp(db, after, base), base)

        return await self._file.run(read) if self._file.path.exists() else Tail()

    async def snapshot(self) -> Snapshot | None:
        query = "SELECT name, id, stamps, chunks FROM snapshots NATURAL JOIN logs"
        found = await self._file.rows(f"{query} WHERE selector = ?", self._selector)
        return Snapshot(*found[0]) if found else None

    async def chunk(self, name: str, number: int) -> Edit | None:
        query = "SELECT edit FROM chunks WHERE name = ? AND number = ?"
        found = await self._file.rows(query, name, number)
        return await asyncio.to_thread(Edit.decode, found[0][0]) if found else None

    async def put_chunk(self, name: str, number: int, stored: str) -> None:
        row = self._selector, name, number, stored
        await self._file.run(
            lambda db: db.execute("INSERT INTO chunks VALUES (?, ?, ?, ?)", row), write=True
        )

    async def commit(self, snapshot: Snapshot) -> bool:
        selector, revision = self._selector, snapshot.revision

        def commit(db: sqlite3.Connection) -> bool:
            log, base, _ = self._state(db)
            query = "SELECT count(*) FROM chunks WHERE name = ?"
            (count,) = db.execute(query, (snapshot.name,)).fetchone()
            same = (log, self._stamp(db, revision, base)) == (
                snapshot.log,
                snapshot.stamps[-STAMP:],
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

        return await self._file.run(commit, write=True)

    async def scrub(self) -> None:
        await asyncio.to_thread(self._file.scrub)

    async def forget(self) -> None:
        """Remove this selector's log, once another store holds it."""

        def delete(db: sqlite3.Connection) -> None:
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
            for table in tables & {"logs", "edits", "snapshots", "chunks"}:
                db.execute(f"DELETE FROM {table} WHERE selector = ?", (self._selector,))

        await self._file.run(delete, write=True)
        await self.scrub()

    async def close(self) -> None:
        self._file.close()

    def _state(self, db: sqlite3.Connection) -> tuple[str | None, int, int]:
        """Read the log's id, the snapshot's revision and the last revision."""

        def value(what: str, table: str) -> Any:
            query = f"SELECT {what} FROM {table} WHERE selector = ?"
            return (db.execute(query, (self._selector,)).fetchone() or [None])[0]

        (format,) = db.execute("PRAGMA user_version").fetchone()
        base = (format > 1 and value("revision", "snapshots")) or 0
        return value("id", "logs"), base, value("max(revision)", "edits") or base

    def _stamp(self, db: sqlite3.Connection, revision: int, base: int) -> str:
        if 0 < revision <= base:
            query = "SELECT substr(stamps, ?, ?) FROM snapshots WHERE selector = ?"
            start = STAMP * (revision - 1) + 1
            return str(db.execute(query, (start, STAMP, self._selector)).fetchone()[0])
        query = "SELECT edit FROM edits WHERE selector = ? AND revision = ?"
        found = db.execute(query, (self._selector, revision)).fetchone()
        return stamp_of(found[0]) if found else ""
