"""One SQLite file with a format version, shared between threads."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shotpick.errors import ShotpickError


class SqliteFile:
    """Opens the file on first use, and again if it was removed or replaced."""

    def __init__(
        self,
        path: Path,
        format: int,
        schema: str,
        *,
        error: type[ShotpickError],
        remedy: str,
        migrate: bool = True,
    ) -> None:
        """
        Args:
            path: Where the file is, or will be.
            format: Its `user_version`. A file with a higher one is refused.
            schema: SQL that makes an empty file, or one of any earlier format, a current one.
            error: What to raise when the file cannot be used.
            remedy: What that error advises.
            migrate: False leaves a file of an earlier format as it is.
        """
        self.path, self._format, self._schema = path, format, schema
        self._error, self._remedy, self._migrate = error, remedy, migrate
        self._lock, self._inode = threading.Lock(), 0
        self._db: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield the connection, and commit durably if the block ends without an error."""
        try:
            with self._lock:
                # If the file was removed or replaced, writes would go to one that nobody can find.
                if self._db and not (self.path.exists() and self.path.stat().st_ino == self._inode):
                    self._db.close()
                    self._db = None
                self._db = self._db or self._open()
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    yield self._db
        except (OSError, sqlite3.Error) as error:
            raise self._error(f"cannot use {self.path}: {error}; {self._remedy}") from None

    def scrub(self, *, vacuum: bool = True) -> None:
        """Clear deleted rows from the file and its journal.

        A file that has only ever been written with `secure_delete` needs no `vacuum`.
        """
        if self.path.exists():
            with self.transaction() as db:
                db.executescript("VACUUM" if vacuum else "")
                if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise sqlite3.OperationalError("another process is still reading it")

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()
                self._db = None

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not self.path.exists():  # SQLite gives its journal the file's permissions.
            self.path.touch(0o600)
        for file in (self.path, Path(f"{self.path}-wal"), Path(f"{self.path}-shm")):
            with suppress(OSError):  # It may be missing, or on a read-only disk.
                file.chmod(0o600 & file.stat().st_mode)
        db = sqlite3.connect(self.path, 30, isolation_level=None, check_same_thread=False)
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > self._format:
            raise self._error(f"{self.path} has format {found}; upgrade Shotpick")
        if not found or (self._migrate and found < self._format):
            db.executescript(
                f"PRAGMA journal_mode=WAL; BEGIN IMMEDIATE; {self._schema};"
                f"PRAGMA user_version={self._format}; COMMIT"
            )
        db.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
        self._inode = self.path.stat().st_ino
        return db
