"""Outcomes in one SQLite file, apart from the edits so that neither waits for the other."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from shotpick_service.edits import StoreError
from shotpick_service.outcomes.store import FORMAT, Record, Table, Tally
from shotpick_service.outcomes.ticket import Ticket

T = TypeVar("T")
_ROWS = "id TEXT UNIQUE, namespace TEXT, row TEXT"
_SCHEMA = f"""
    PRAGMA journal_mode=WAL;
    CREATE TABLE IF NOT EXISTS records ({_ROWS});
    CREATE TABLE IF NOT EXISTS feedback ({_ROWS}, score REAL);
    CREATE TABLE IF NOT EXISTS proposals ({_ROWS});
    CREATE INDEX IF NOT EXISTS feedback_order ON feedback (namespace, id);
    CREATE INDEX IF NOT EXISTS proposals_order ON proposals (namespace, id);
    CREATE TABLE IF NOT EXISTS tallies (
        scope TEXT, version TEXT, selections, feedback, total, squares, PRIMARY KEY (scope, version)
    );
    CREATE TABLE IF NOT EXISTS traffic (only INTEGER PRIMARY KEY, row TEXT);
    PRAGMA user_version={FORMAT};
"""
_COUNT = """
    INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET
    selections = selections + ?3, feedback = feedback + ?4,
    total = total + ?5, squares = squares + ?6
"""
_TABLES = ("records", "feedback", "proposals")


class SqliteStore:
    """The file is made by the first write, so a server that has none runs on a read-only disk."""

    def __init__(self, folder: Path, selector: str, most_records: int) -> None:
        self._path, self._most = folder / f"outcomes-{selector}.sqlite", most_records
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None

    async def put_records(self, records: Sequence[Record], counts: Mapping[Ticket, int]) -> None:
        def put(db: sqlite3.Connection) -> None:
            db.executemany("INSERT OR IGNORE INTO records VALUES (?, ?, CAST(? AS TEXT))", records)
            oldest = "(SELECT max(rowid) FROM records) - ?"
            db.execute(f"DELETE FROM records WHERE rowid <= {oldest}", (self._most,))
            for ticket, count in counts.items():
                _count(db, ticket, Tally(count))

        await self._run(put)

    async def put_feedback(
        self, id: str, ticket: Ticket, score: float, row: str, proposal: str | None
    ) -> None:
        def put(db: sqlite3.Connection) -> None:
            for (old,) in db.execute("SELECT score FROM feedback WHERE id = ?", (id,)).fetchall():
                _count(db, ticket, Tally(0, -1, -old, -old * old))
            _count(db, ticket, Tally(0, 1, score, score * score))
            db.execute(
                "REPLACE INTO feedback VALUES (?, ?, ?, ?)", (id, ticket.namespace, row, score)
            )
            db.execute("DELETE FROM proposals WHERE id = ?", (id,))
            if proposal:
                db.execute(
                    "INSERT INTO proposals VALUES (?, ?, ?)", (id, ticket.namespace, proposal)
                )

        await self._run(put)

    async def get(self, table: Table, id: str) -> str | None:
        found = await self._all(f"SELECT row FROM {table} WHERE id = ?", id)
        return found[0][0] if found else None

    async def page(self, table: Table, namespace: str, after: str, limit: int) -> dict[str, str]:
        query = f"SELECT id, row FROM {table} WHERE namespace = ? AND id > ? ORDER BY id LIMIT ?"
        return dict(await self._all(query, namespace, after, limit))

    async def remove_proposal(self, id: str, namespace: str) -> None:
        await self._all("DELETE FROM proposals WHERE id = ?", id)

    async def tallies(self, scope: str) -> dict[str, Tally]:
        found = await self._all("SELECT * FROM tallies WHERE scope = ?", scope)
        return {version: Tally(*counts) for _, version, *counts in found}

    async def traffic(self) -> str | None:
        found = await self._all("SELECT row FROM traffic")
        return found[0][0] if found else None

    async def put_traffic(self, row: str, *, instead_of: str | None = None) -> None:
        if instead_of:
            await self._all("UPDATE traffic SET row = ? WHERE row = ?", row, instead_of)
        else:
            await self._run(lambda db: db.execute("REPLACE INTO traffic VALUES (1, ?)", (row,)))

    async def expire(self, before: str) -> None:
        for table in _TABLES:
            await self._all(f"DELETE FROM {table} WHERE id < ?", before)

    async def purge(self, namespace: str | None) -> None:
        for table in _TABLES:
            await self._all(f"DELETE FROM {table} WHERE ?1 IS NULL OR namespace = ?1", namespace)
        await self._all("DELETE FROM tallies WHERE ?1 IS NULL OR scope = ?1", namespace)
        if self._db:
            await self._run(lambda db: db.executescript("PRAGMA wal_checkpoint(TRUNCATE)"))

    async def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()
                self._db = None

    async def _all(self, query: str, *values: object) -> list[Any]:
        if self._db is None and not self._path.exists():
            return []
        mode = "DEFERRED" if query.startswith("SELECT") else "IMMEDIATE"
        return await self._run(lambda db: db.execute(query, values).fetchall(), mode)

    async def _run(self, work: Callable[[sqlite3.Connection], T], mode: str = "IMMEDIATE") -> T:
        def transaction() -> T:
            with self._lock:
                # Once the file is removed, writes would go to one that nobody can find.
                self._db = self._db if self._db and self._path.exists() else self._open()
                with self._db:
                    self._db.execute(f"BEGIN {mode}")
                    return work(self._db)

        try:
            return await asyncio.to_thread(transaction)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot use {self._path}: {error}; check --state-dir") from None

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise StoreError(f"{self._path} has format {found}; upgrade Shotpick")
        db.executescript(
            f"{'' if found else _SCHEMA} PRAGMA synchronous=FULL; PRAGMA secure_delete=ON"
        )
        return db


def _count(db: sqlite3.Connection, ticket: Ticket, change: Tally) -> None:
    db.executemany(_COUNT, [(scope, ticket.version, *change) for scope in ticket.scopes])
