"""A SQLite file in the state folder, used from the event loop."""

import asyncio
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from shotpick.runtime.sqlite import SqliteFile
from shotpick_service.stores.errors import StoreError

T = TypeVar("T")


class StateFile(SqliteFile):
    """A SQLite file in the state folder.

    Only a write creates the file, so a server that has none runs on a read-only disk.
    """

    def __init__(self, path: Path, format: int, schema: str, *, migrate: bool = True) -> None:
        super().__init__(
            path, format, schema, error=StoreError, remedy="check --state-dir", migrate=migrate
        )

    async def run(self, work: Callable[[sqlite3.Connection], T], *, write: bool = False) -> T:
        """Run `work` in one transaction, in another thread."""

        def transaction() -> T:
            with self.transaction(write=write) as db:
                return work(db)

        return await asyncio.to_thread(transaction)

    async def rows(self, query: str, *values: object) -> list[Any]:
        """Return what a query finds, which is nothing while there is no file."""
        if not self.path.exists():
            return []
        return await self.run(lambda db: db.execute(query, values).fetchall())
