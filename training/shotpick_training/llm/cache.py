"""LLM replies on disk, so that no call is paid for twice."""

import json
from dataclasses import asdict
from pathlib import Path

from shotpick.runtime.sqlite import SqliteFile
from shotpick_training.errors import TrainingError
from shotpick_training.llm.base import Reply

FORMAT = 2
"""A cache of format 1, whose replies lack some optional fields, opens as it is."""

_SCHEMA = "CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT NOT NULL)"


class ReplyCache:
    """Stores an LLM's replies, so that none is paid for twice.

    Keyed by hashes: it holds no prompt and no API key. Each reply is committed at once.
    """

    def __init__(self, folder: Path) -> None:
        self._file = SqliteFile(
            folder / "rewards.sqlite",
            FORMAT,
            _SCHEMA,
            error=TrainingError,
            remedy="choose another --cache-dir",
        )
        with self._file.transaction(write=True) as db:  # Fail before any call is paid for.
            db.executescript("PRAGMA synchronous=NORMAL")

    def get(self, key: bytes) -> Reply | None:
        with self._file.transaction() as db:
            row = db.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone()
        return Reply(**json.loads(row[0])) if row else None

    def put(self, key: bytes, reply: Reply) -> None:
        with self._file.transaction(write=True) as db:
            db.execute("REPLACE INTO replies VALUES (?, ?)", (key, json.dumps(asdict(reply))))
