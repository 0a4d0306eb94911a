"""Outcomes in one SQLite file, apart from the edits so that neither waits for the other."""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from shotpick_service.outcomes.selection_id import Provenance
from shotpick_service.outcomes.store import (
    FORMAT,
    LATEST_BYTES,
    FeedbackRows,
    RecordPage,
    SelectionRow,
    Table,
    Tally,
    Written,
    unnamed,
)
from shotpick_service.pages import first_page
from shotpick_service.settings import ServerSettings
from shotpick_service.stores.sqlite import StateFile

_TABLES = ("records", "feedback", "proposals")
_ROWS = "id TEXT UNIQUE, namespace TEXT, row TEXT"
_USAGE = """
    CREATE INDEX IF NOT EXISTS {table}_order ON {table} (namespace, id);
    CREATE TRIGGER IF NOT EXISTS {table}_added AFTER INSERT ON {table} BEGIN
        INSERT INTO usage VALUES ('{table}', new.namespace, 1, length(CAST(new.row AS BLOB)))
        ON CONFLICT DO UPDATE SET count = count + 1, bytes = bytes + excluded.bytes;
    END;
    CREATE TRIGGER IF NOT EXISTS {table}_removed AFTER DELETE ON {table} BEGIN
        UPDATE usage SET count = count - 1, bytes = bytes - length(CAST(old.row AS BLOB))
        WHERE kind = '{table}' AND namespace = old.namespace;
        DELETE FROM usage WHERE kind = '{table}' AND namespace = old.namespace AND count = 0;
    END;
    REPLACE INTO usage SELECT '{table}', namespace, count(*), sum(length(CAST(row AS BLOB)))
    FROM {table} GROUP BY namespace;
"""
# The last statements take the traffic split over from a file of format 1.
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS records ({_ROWS});
    CREATE TABLE IF NOT EXISTS feedback ({_ROWS}, score REAL);
    CREATE TABLE IF NOT EXISTS proposals ({_ROWS});
    CREATE TABLE IF NOT EXISTS tallies (
        scope TEXT, version TEXT, selections, feedback, total, squares, PRIMARY KEY (scope, version)
    );
    CREATE TABLE IF NOT EXISTS usage (kind, namespace, count, bytes, PRIMARY KEY (namespace, kind));
    CREATE TABLE IF NOT EXISTS erased (namespace TEXT PRIMARY KEY, before TEXT);
    CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT);
    {"".join(_USAGE.format(table=table) for table in _TABLES)}
    CREATE TABLE IF NOT EXISTS traffic (only INTEGER PRIMARY KEY, row TEXT);
    INSERT INTO settings SELECT 'traffic', row FROM traffic;
    DROP TABLE traffic
"""
_COUNT = """
    INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET
    selections = selections + ?3, feedback = feedback + ?4,
    total = total + ?5, squares = squares + ?6
"""


class SqliteStore:
    """Stores outcomes in SQLite."""

    def __init__(self, folder: Path, selector: str, settings: ServerSettings) -> None:
        self._file = StateFile(folder / f"outcomes-{selector}.sqlite", FORMAT, _SCHEMA)
        self._settings = settings

    async def put_records(self, records: Sequence[SelectionRow]) -> None:
        groups = defaultdict(list)
        for record in records:
            groups[record.namespace].append(record)

        def put(db: sqlite3.Connection) -> None:
            for namespace, own in groups.items():
                before = _erased_before(db, namespace)
                kept = [record for record in own if record.id >= before]
                db.executemany("INSERT OR IGNORE INTO records VALUES (?, ?, CAST(? AS TEXT))", kept)
                self._drop_oldest(db, namespace, sum(len(record.row) for record in kept))

        await self._file.run(put, write=True)

    def _drop_oldest(self, db: sqlite3.Connection, namespace: str, added: int) -> None:
        """Make room for what was just `added`, and no more, even if the quota has been lowered."""
        count, size = _usage(db, namespace, "records")
        count -= self._settings.record_limit
        size = min(added, size - self._settings.outcome_bytes(namespace))
        query = "SELECT id, length(CAST(row AS BLOB)) FROM records WHERE namespace = ? ORDER BY id"
        rows, going = db.execute(query, (namespace,)), []
        while (count > 0 or size > 0) and (oldest := rows.fetchone()):
            going.append(oldest[:1])
            count, size = count - 1, size - oldest[1]
        rows.close()
        db.executemany("DELETE FROM records WHERE id = ?", going)

    async def count(self, batch: str, selections: Mapping[Provenance, int]) -> None:
        def count(db: sqlite3.Connection) -> None:  # A transaction that fails has counted nothing.
            for origin, number in selections.items():
                _count(db, origin, Tally(number))

        await self._file.run(count, write=True)

    async def put_feedback(
        self, rows: FeedbackRows, instead_of: str | None, *, charged: bool = True
    ) -> Written:
        id, origin, score, outcome, proposal = rows
        namespace = origin.namespace

        def put(db: sqlite3.Connection) -> Written:
            old = db.execute("SELECT row, score FROM feedback WHERE id = ?", (id,)).fetchone()
            if id < _erased_before(db, namespace):
                return "erased"
            if (old and old[0]) != instead_of:
                return "changed"
            used = sum(_usage(db, namespace, table)[1] for table in ("feedback", "proposals"))
            if charged and used >= self._settings.outcome_bytes(namespace):
                return "full"
            if old:
                _count(db, origin, Tally(0, -1, -old[1], -(old[1] ** 2)))
            _count(db, origin, Tally(0, 1, score, score**2))
            for table in _TABLES:
                db.execute(f"DELETE FROM {table} WHERE id = ?", (id,))
            db.execute("INSERT INTO feedback VALUES (?, ?, ?, ?)", (id, namespace, outcome, score))
            if proposal:
                db.execute("INSERT INTO proposals VALUES (?, ?, ?)", (id, namespace, proposal))
            return "stored"

        return await self._file.run(put, write=True)

    async def get(self, table: Table, id: str) -> str | None:
        found = await self._file.rows(f"SELECT row FROM {table} WHERE id = ?", id)
        return found[0][0] if found else None

    async def page(self, table: Table, namespace: str, after: str, limit: int) -> dict[str, str]:
        def read(db: sqlite3.Connection) -> dict[str, str]:
            query = f"SELECT id, row FROM {table} WHERE namespace = ? AND id > ? ORDER BY id"
            with closing(db.execute(query, (namespace, after))) as rows:
                return dict(first_page(rows, lambda row: len(row[1]), limit))

        return await self._file.run(read) if self._file.path.exists() else {}

    async def latest_records(self, namespace: str, limit: int) -> list[str]:
        query = """
            SELECT row FROM (
                SELECT row, sum(length(row)) OVER (ORDER BY id DESC) AS size
                FROM (SELECT id, row FROM records WHERE namespace = ? ORDER BY id DESC LIMIT ?)
            ) WHERE size <= ?
        """
        return [row for (row,) in await self._file.rows(query, namespace, limit, LATEST_BYTES)]

    async def records_before(self, namespace: str, cursor: str, limit: int) -> RecordPage:
        def read(db: sqlite3.Connection) -> RecordPage:
            query = "SELECT id, row FROM records WHERE namespace = ? AND id < ? ORDER BY id DESC"
            with closing(db.execute(query, (namespace, cursor or "~"))) as rows:
                page = first_page(rows, lambda row: len(row[1]), limit)
            return RecordPage([row for _, row in page], page[-1][0] if page else None)

        return await self._file.run(read) if self._file.path.exists() else RecordPage([], None)

    async def recording_namespaces(self) -> list[str]:
        found = await self._file.rows("SELECT namespace FROM usage WHERE kind = 'records'")
        return [namespace for (namespace,) in found]

    async def drop_tallies(self, scope: str, names: Sequence[str]) -> None:
        query, rows = (
            "DELETE FROM tallies WHERE scope = ? AND version = ?",
            [(scope, n) for n in names],
        )
        await self._file.run(lambda db: db.executemany(query, rows), write=True)

    async def namespaces(self) -> list[str]:
        found = await self._file.rows("SELECT namespace FROM usage WHERE kind = 'feedback'")
        return [namespace for (namespace,) in found]

    async def tallies(self, scope: str) -> dict[str, Tally]:
        found = await self._file.rows("SELECT * FROM tallies WHERE scope = ?", scope)
        return {name: Tally(*counts) for _, name, *counts in found}

    async def setting(self, name: str) -> str | None:
        found = await self._file.rows("SELECT value FROM settings WHERE name = ?", name)
        return found[0][0] if found else None

    async def put_setting(self, name: str, value: str | None, instead_of: str | None) -> bool:
        def put(db: sqlite3.Connection) -> bool:
            old = db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
            if unchanged := (old and old[0]) == instead_of:
                db.execute("REPLACE INTO settings VALUES (?, ?)", (name, value))
                db.execute("DELETE FROM settings WHERE name = ? AND value IS NULL", (name,))
            return bool(unchanged)

        return await self._file.run(put, write=True)

    async def expire(self, before: str) -> None:
        def expire(db: sqlite3.Connection) -> None:
            for table in _TABLES:
                db.execute(f"DELETE FROM {table} WHERE id < ?", (before,))
            db.execute("DELETE FROM erased WHERE before < ?", (before,))

        if self._file.path.exists():
            await self._file.run(expire, write=True)
            await self._file.run(lambda db: db.executescript("PRAGMA wal_checkpoint(TRUNCATE)"))

    async def erase(self, namespace: str | None, before: str) -> bool:
        def erase(db: sqlite3.Connection) -> bool:
            db.execute("REPLACE INTO erased VALUES (?, ?)", (unnamed(namespace), before))
            columns = dict.fromkeys(_TABLES, "namespace") | {"tallies": "scope"}
            statements = [
                f"DELETE FROM {t} WHERE ?1 IS NULL OR {c} = ?1" for t, c in columns.items()
            ]
            return sum(db.execute(one, (namespace,)).rowcount for one in statements) > 0

        return self._file.path.exists() and await self._file.run(erase, write=True)

    async def scrub(self) -> None:
        await asyncio.to_thread(self._file.scrub, vacuum=False)

    async def close(self) -> None:
        self._file.close()


def _count(db: sqlite3.Connection, origin: Provenance, change: Tally) -> None:
    db.executemany(_COUNT, [(*tally, *change) for tally in origin.tallies])


def _usage(db: sqlite3.Connection, namespace: str, table: str) -> tuple[int, int]:
    query = "SELECT count, bytes FROM usage WHERE namespace = ? AND kind = ?"
    return db.execute(query, (namespace, table)).fetchone() or (0, 0)


def _erased_before(db: sqlite3.Connection, namespace: str) -> str:
    query = "SELECT max(before) FROM erased WHERE namespace IN (?, ?)"
    return db.execute(query, (unnamed(namespace), unnamed(None))).fetchone()[0] or ""
