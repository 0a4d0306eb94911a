"""A `selection_id`. It carries what is needed to count feedback, and a signature."""

import base64
import hashlib
import hmac
import json
import os
import random
import time
from functools import lru_cache
from typing import NamedTuple

from shotpick.values import fingerprint

SOURCES = 64
"""Namespaces and units are hashed into this many groups, any of which the guard can leave out."""

_HEAD = 23  # The time, and a random part.
_CHECKSUM = 8  # What an id of format 1 ends with, in place of a signature.


class Provenance(NamedTuple):
    """Where a selection came from."""

    selector: str
    version: str
    namespace: str
    trial: str
    """The traffic split that chose the version. Empty if none did, as when it was pinned."""
    source: int = SOURCES
    """Its group in that trial. `SOURCES` itself stands for none."""

    def issue(self, secret: bytes) -> str:
        """Make a new id. Ids sort by their time."""
        body = f"{id_at(time.time())}{os.urandom(6).hex()}{_encoded(self)}"
        return f"{body}.{_signature(body, secret)}"

    @classmethod
    def of(cls, selection_id: str) -> "Provenance | None":
        """Read an id, without checking that it is genuine."""
        body, signed, _ = selection_id.partition(".")
        try:
            time_of(body)
            encoded = body[_HEAD:] if signed else body[_HEAD:-_CHECKSUM]
            fields = json.loads(base64.urlsafe_b64decode(encoded + "=="))
            selector, version, namespace, trial = map(str, fields[:4])
            return cls(selector, version, namespace, trial, *map(int, fields[4:]))
        except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
            return None

    @property
    def tallies(self) -> list[tuple[str, str]]:
        """The scope and the name of each tally that counts it."""
        found = [(self.namespace, self.version)]
        if self.trial:
            found.append((trial_scope(self.trial), self.version))
        if self.trial and self.source < SOURCES:
            found.append((sources_scope(self.trial), f"{self.version}/{self.source}"))
        return found


def source_of(namespace: str, unit: str | None, trial: str) -> int:
    """Choose a selection's group. All of a namespace, or of one unit, is in the same one."""
    if not trial:
        return SOURCES
    if not namespace and unit is None:
        return random.randrange(SOURCES)
    return fingerprint([trial, namespace or [unit]]) % SOURCES


def is_signed(selection_id: str, secret: bytes) -> bool:
    body, _, signature = selection_id.partition(".")
    return hmac.compare_digest(signature.encode(), _signature(body, secret).encode())


def trial_scope(trial: str) -> str:
    return f"#{trial}"  # No namespace begins so.


def sources_scope(trial: str) -> str:
    return f"#{trial}/"


def id_at(seconds: float) -> str:
    """Return what the ids of that time begin with."""
    return f"{max(0, int(1000 * seconds)):011x}"


def time_of(selection_id: str) -> float:
    return int(selection_id[:11], 16) / 1000


def _signature(body: str, secret: bytes) -> str:
    return hashlib.blake2b(body.encode(), key=secret, digest_size=12).hexdigest()


@lru_cache(4096)
def _encoded(provenance: Provenance) -> str:
    text = json.dumps(provenance, separators=(",", ":"))
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")
