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
from typing import NamedTuple, Protocol

from pydantic_core import from_json

from shotpick import Example
from shotpick.schema.examples import trusted_example
from shotpick_service.edits.keyed import Keyed
from shotpick_service.stores.errors import StoreError

FORMAT = 3
"""Edits of format 1, which have no namespace and no keys, are read where they lie."""
PAGE = 64
"""The most edits that one read returns. It also ends once it has `PAGE_BYTES`."""
STAMP = 16
"""The length of a stamp. Its first character is the edit's format."""


class Position(NamedTuple):
    """A point in one history of edits."""

    log: str | None = None
    revision: int = 0
    stamp: str = ""


def stamp_of(stored: str | bytes) -> str:
    content = stored.encode() if isinstance(stored, str) else stored
    return (
        content[11:12].decode()
        + hashlib.sha1(content, usedforsecurity=False).hexdigest()[: STAMP - 1]
    )


@dataclass(frozen=True)
class Edit:
    """One change to one pool. It holds raw examples, so that any later bundle can apply it."""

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

    size: int = 0
    """The length of its stored text. Set when it is read from a store."""

    def encode(self) -> str:
        """Write it as JSON. Stores read the format and the namespace from the text's start."""
        added = [example.model_dump() for example in self.add]
        fields = {
            "format": FORMAT,
            "namespace": self.namespace,
            "once": uuid.uuid4().hex,
            "add": added,
            "remove": list(self.remove),
        }
        extras = {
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
            add = [*map(read, fields["add"])]
            return cls(add, fields["remove"], **extras, stamp=stamp, size=len(stored))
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
    stamp: str = ""
    """Of the revision that was asked for; empty if the store has no such."""
    compacted: int = 0
    """The revision of the snapshot."""


@dataclass(frozen=True)
class Snapshot:
    """The net effect of a log's first edits, in chunks that are stored under `name`."""

    name: str
    log: str
    stamps: str
    """Of every edit that it stands for, joined."""
    chunks: int

    @property
    def revision(self) -> int:
        return len(self.stamps) // STAMP


class EditLog(Protocol):
    """One selector's edits. Every method but `close` raises `StoreError` when it fails."""

    async def append(self, edit: Edit, seen: Position | None = None) -> int | None:
        """Store an edit durably, and return its revision.

        With `seen`, the point at which the edit was worked out, store it only if no later edit
        changed its namespace or the shared pool. Return None otherwise.
        """

    async def read(self, after: int) -> Tail:
        """Read up to a page of the edits that follow the revision `after`."""

    async def snapshot(self) -> Snapshot | None: ...

    async def chunk(self, name: str, number: int) -> Edit | None:
        """Read a chunk of a snapshot. Return None if another snapshot has taken its place."""

    async def put_chunk(self, name: str, number: int, stored: str) -> None:
        """Store a chunk of a new snapshot, which does not count until `commit`."""

    async def commit(self, snapshot: Snapshot) -> bool:
        """Put a snapshot in place of its edits, if the store has those or is empty."""

    async def scrub(self) -> None:
        """Clear what was removed from the store's files."""

    async def close(self) -> None: ...
