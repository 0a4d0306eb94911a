"""What an edit is, and what a store of edits must do.

A store holds a snapshot and the edits after it. Each edit has a *stamp*, a hash of its stored text,
which no other edit shares. So two copies with one stamp at a revision have one history up to there,
however the store was restored in between.
"""

import hashlib
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from pydantic_core import from_json

from shotpick import Example, ShotpickError
from shotpick.bundle.stored import trusted_example
from shotpick_service.edits.keyed import Keyed

FORMAT = 2
"""2 added namespaces, keys, a random part and snapshots. Edits of 1 are read where they lie."""
PAGE = 64
"""The most edits that one read returns."""
STAMP = 16
"""Its length. The first character is the edit's format."""


class StoreError(ShotpickError):
    """The store of edits cannot be reached or read."""


class AnotherLogError(StoreError):
    """An edit was not stored, since the log is not the one that it was meant for."""

    def __str__(self) -> str:
        return "the edit store was wiped or replaced a moment ago"


def stamp_of(stored: str | bytes) -> str:
    content = stored.encode() if isinstance(stored, str) else stored
    return (
        content[11:12].decode()
        + hashlib.sha1(content, usedforsecurity=False).hexdigest()[: STAMP - 1]
    )


@dataclass(frozen=True)
class Edit:
    """It holds raw examples, so that any later bundle can apply it."""

    add: Sequence[Example] = ()
    remove: Sequence[str] = ()
    namespace: str = ""
    """Empty for the shared pool."""
    drop: bool = False
    """Delete the namespace."""
    keyed: Keyed | None = None
    revisions: Sequence[int] = ()
    """In a snapshot: when each of `remove`, and then of `add`, was last touched."""
    stamp: str = ""
    """Set when it is read from a store. A snapshot's chunks have none."""

    def encode(self) -> str:
        added = [example.model_dump() for example in self.add]
        fields = {
            "format": FORMAT,
            "once": uuid.uuid4().hex,
            "add": added,
            "remove": list(self.remove),
        }
        extras = {
            "namespace": self.namespace,
            "drop": self.drop,
            "keyed": self.keyed,
            "revisions": self.revisions,
        }
        return json.dumps(fields | {name: value for name, value in extras.items() if value})

    @classmethod
    def decode(cls, stored: str | bytes) -> "Edit":
        try:
            fields = from_json(stored)
            if fields["format"] > FORMAT:
                raise StoreError(f"an edit has format {fields['format']}; upgrade Shotpick")
            read = trusted_example if "keyed" in fields else Example.model_validate
            extras = {
                n: fields[n] for n in ("namespace", "drop", "keyed", "revisions") if n in fields
            }
            stamp = "" if "revisions" in fields else stamp_of(stored)
            return cls([*map(read, fields["add"])], fields["remove"], **extras, stamp=stamp)
        except (ValueError, KeyError, TypeError):
            raise StoreError("a stored edit is damaged; restore the store from a backup") from None


@dataclass(frozen=True)
class Tail:
    """The log from some revision on, as it stood at one instant."""

    log: str | None = None
    """Random, and set by the first edit: it tells a wiped store from one that is only short."""
    head: int = 0
    edits: Sequence[Edit] = ()
    """None of them, if the revision that was asked for lies inside the snapshot."""
    reload: str | None = None
    """The latest call to reload, if the store passes such calls between replicas."""
    stamp: str = ""
    """Of the revision that was asked for; empty if the store has no such."""
    compacted: int = 0
    """The revision of the snapshot."""


@dataclass(frozen=True)
class Compacted:
    """A snapshot: the net effect of a log's first edits, in chunks that are stored under `name`."""

    name: str
    log: str
    stamps: str
    """Of every edit that it stands for, joined."""
    chunks: int

    @property
    def revision(self) -> int:
        return len(self.stamps) // STAMP


class EditLog(Protocol):
    """Every method but `close` raises `StoreError` when it cannot do its job."""

    async def append(self, edit: Edit, log: str | None = None) -> int:
        """Store an edit durably, and return its revision. With `log`, only if that is its id."""

    async def read(self, after: int) -> Tail:
        """Up to `PAGE` edits that follow the revision `after`."""

    async def snapshot(self) -> Compacted | None: ...

    async def chunk(self, name: str, number: int) -> Edit | None:
        """None if another snapshot has taken that one's place."""

    async def put_chunk(self, name: str, number: int, stored: str) -> None:
        """It does not count until `commit`."""

    async def commit(self, snapshot: Compacted) -> bool:
        """Put it in place of the edits that it stands for, if the store has those or is empty."""

    async def scrub(self) -> None:
        """Clear what was removed from the store's files."""

    async def announce_reload(self, call: str) -> None:
        """Ask the other replicas to reload."""

    async def close(self) -> None: ...
