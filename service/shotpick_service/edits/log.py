"""What an edit is, and what a store of edits must do."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from shotpick import Example, ShotpickError

FORMAT = 1
PAGE = 64
"""The most edits that one read returns."""


class StoreError(ShotpickError):
    """The store of edits cannot be reached or read."""


@dataclass(frozen=True)
class Edit:
    """Raw examples, with no keys, so that any later bundle can apply it."""

    add: Sequence[Example] = ()
    remove: Sequence[str] = ()

    def encode(self) -> str:
        added = [example.model_dump() for example in self.add]
        return json.dumps({"format": FORMAT, "add": added, "remove": list(self.remove)})

    @classmethod
    def decode(cls, stored: str | bytes) -> "Edit":
        try:
            fields = json.loads(stored)
            if fields["format"] > FORMAT:
                raise StoreError(f"an edit has format {fields['format']}; upgrade Shotpick")
            return cls([Example.model_validate(row) for row in fields["add"]], fields["remove"])
        except (ValueError, KeyError, TypeError):
            raise StoreError("a stored edit is damaged; restore the store from a backup") from None


@dataclass(frozen=True)
class Tail:
    """The log from some revision on, as it stood at one instant."""

    log: str | None = None
    """Random, and set by the first edit: it tells a wiped store from one that is only short."""
    head: int = 0
    edits: Sequence[Edit] = ()
    reload: str | None = None
    """The latest call to reload, if the store passes such calls between replicas."""


class EditLog(Protocol):
    """Every method but `close` raises `StoreError` when it cannot do its job."""

    async def append(self, edit: Edit) -> int:
        """Store an edit durably, and return its revision."""

    async def read(self, after: int) -> Tail:
        """Up to `PAGE` edits that follow the revision `after`."""

    async def announce_reload(self, call: str) -> None:
        """Ask the other replicas to reload."""

    async def close(self) -> None: ...
