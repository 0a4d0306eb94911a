"""LLM replies on disk, so that no call is paid for twice."""

import json
import sqlite3
from dataclasses import asdict
from pathlib import Path

from shotpick_training.errors import TrainingError
from shotpick_training.llm.base import Reply

FORMAT = 2
"""2 added optional fields to a reply. A cache of 1 opens as it is."""


class ReplyCache:
    """Keyed by hashes: it holds no prompt and no API key. Each reply is committed at once."""

    def __init__(self, folder: Path) -> None:
        path = folder / "rewards.sqlite"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise TrainingError(
                    f"{path} has format {found}, and this release reads up to {FORMAT}; "
                    "upgrade Shotpick, or choose another --cache-dir"
                )
            self._db.executescript(
                f"""PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;
                CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT NOT NULL);
                PRAGMA user_version={FORMAT};"""
            )
        except (OSError, sqlite3.Error) as error:
            raise TrainingError(
                f"cannot use the reward cache {path}: {error}; choose another --cache-dir"
            ) from None

    def get(self, key: bytes) -> Reply | None:
        row = self._db.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone()
        return Reply(**json.loads(row[0])) if row else None

    def put(self, key: bytes, reply: Reply) -> None:
        self._db.execute("REPLACE INTO replies VALUES (?, ?)", (key, json.dumps(asdict(reply))))
