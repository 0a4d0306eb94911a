"""A `selection_id`. It says what feedback needs to be counted, so that needs no record."""

import base64
import json
import os
import time
import zlib
from functools import lru_cache
from typing import NamedTuple


class Ticket(NamedTuple):
    selector: str
    version: str
    namespace: str
    trial: str
    """The traffic split that chose the version. Empty if none did, as when it was pinned."""

    def issue(self) -> str:
        """A new id. Ids sort by their time."""
        body = f"{id_at(time.time())}{os.urandom(6).hex()}{_encoded(self)}"
        return f"{body}{zlib.crc32(body.encode()):08x}"

    @classmethod
    def of(cls, selection_id: str) -> "Ticket | None":
        body = selection_id[:-8]
        if selection_id[-8:] != f"{zlib.crc32(body.encode()):08x}":
            return None
        try:
            time_of(body)
            return cls(*map(str, json.loads(base64.urlsafe_b64decode(body[23:] + "=="))))
        except (ValueError, TypeError):
            return None

    @property
    def scopes(self) -> list[str]:
        """Where it is counted: under its namespace, and under its trial."""
        return [self.namespace, *([trial_scope(self.trial)] if self.trial else [])]


def trial_scope(trial: str) -> str:
    return f"#{trial}"  # No namespace begins so.


def id_at(seconds: float) -> str:
    """What the ids of that moment begin with."""
    return f"{max(0, int(1000 * seconds)):011x}"


def time_of(selection_id: str) -> float:
    return int(selection_id[:11], 16) / 1000


@lru_cache(4096)
def _encoded(ticket: Ticket) -> str:
    text = json.dumps(ticket, separators=(",", ":"))
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")
