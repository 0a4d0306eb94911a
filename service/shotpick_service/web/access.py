"""Who may do what. Every route states its `Need`, and `admit` alone decides."""

import hashlib
import hmac
from collections.abc import Callable
from enum import Enum, auto
from typing import Literal, NamedTuple, TypeVar

import jwt
from fastapi import HTTPException

from shotpick_service.settings import ServerSettings
from shotpick_service.web.keys import read_key

Endpoint = TypeVar("Endpoint", bound=Callable[..., object])


class Need(Enum):
    """The kind of key that a route needs."""

    NOTHING = auto()
    """Probes, and the console's files."""
    SHARED = auto()
    """Any key; or for the shared pool none, on a server that has no read key."""
    KEY = auto()
    """Any key."""
    OPERATOR = auto()
    """The read key or the admin key, since it concerns every namespace."""
    WRITE = auto()
    """The admin key, or a namespace's key that may write."""
    ADMIN = auto()


class Caller(NamedTuple):
    """What a request's key allows."""

    role: Literal["anonymous", "reader", "customer", "admin"]
    namespace: str = ""
    """The only one that a customer may use."""
    write: bool = False

    def within(self, asked: str | None) -> str:
        """Return the namespace to work in, or "" for the shared pool. A customer's is its own."""
        if self.role == "anonymous" and asked:
            raise _unauthorized("a namespace needs its own key, the read key or the admin key")
        if self.namespace and asked not in (None, self.namespace):
            raise HTTPException(403, f"this key works only in the namespace {self.namespace!r}")
        return self.namespace or asked or ""


def needs(need: Need) -> Callable[[Endpoint], Endpoint]:
    """State what a route needs. One that states nothing needs the admin key."""

    def declare(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["need"] = need
        return endpoint

    return declare


def admit(settings: ServerSettings, header: bytes, need: Need) -> Caller:
    """Read an `Authorization` header, and answer 401 or 403 unless it meets the need."""
    if need is Need.NOTHING:
        return Caller("anonymous")
    writing = need in (Need.WRITE, Need.ADMIN)
    if writing and not settings.admin_key:
        raise HTTPException(403, "writes are off; start the server with SHOTPICK_ADMIN_KEY set")
    caller = _identify(settings, header)
    if writing and caller.role in ("anonymous", "reader"):
        raise _unauthorized(
            "send the header Authorization: Bearer <the server's SHOTPICK_ADMIN_KEY>"
        )
    if caller.role == "anonymous" and settings.api_key:
        raise _unauthorized("send the header Authorization: Bearer <the server's SHOTPICK_API_KEY>")
    if caller.role == "anonymous" and need is not Need.SHARED:
        raise _unauthorized(
            "this needs a key; start the server with SHOTPICK_API_KEY or SHOTPICK_ADMIN_KEY set, "
            "and send it as Authorization: Bearer KEY"
        )
    if writing and not caller.write:
        raise HTTPException(403, "this key only reads; make one with `shotpick key --write`")
    if caller.namespace and need in (Need.OPERATOR, Need.ADMIN):
        raise HTTPException(
            403, "this concerns the whole selector; use the admin key, not a namespace's"
        )
    return caller


def _identify(settings: ServerSettings, header: bytes) -> Caller:
    scheme, _, given = header.decode("latin-1").partition(" ")
    given = given.strip() if scheme.lower() == "bearer" else ""
    if _is(given, settings.admin_key):
        return Caller("admin", write=True)
    if _is(given, settings.api_key):
        return Caller("reader")
    if not (settings.admin_key and given.startswith("eyJ")):
        return Caller("anonymous")
    try:
        return Caller("customer", *read_key(settings.admin_key, given))
    except jwt.InvalidTokenError as error:
        why = "has expired" if isinstance(error, jwt.ExpiredSignatureError) else "is not valid"
        raise _unauthorized(f"the key {why}; make another with `shotpick key`") from None


def _is(given: str, key: str | None) -> bool:
    """Compare hashes in constant time, so that not even a key's length shows."""
    if not (given and key):
        return False
    sent = hashlib.sha256(given.encode("latin-1")).digest()
    return hmac.compare_digest(sent, hashlib.sha256(key.encode()).digest())


def _unauthorized(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
