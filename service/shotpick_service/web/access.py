"""Who may do what: the read key, the admin key, and keys for one namespace."""

import hashlib
import hmac
from typing import Annotated

import jwt
from fastapi import Depends, HTTPException, Request, params
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from shotpick_service.settings import ServerSettings
from shotpick_service.web.keys import Grant, read_key

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _is(given: str, key: str | None) -> bool:
    """Compares hashes in constant time, so that not even a key's length shows."""
    if not (given and key):
        return False
    sent = hashlib.sha256(given.encode("latin-1")).digest()
    return hmac.compare_digest(sent, hashlib.sha256(key.encode()).digest())


def _unauthorized(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def authorize(settings: ServerSettings, header: bytes, *, write: bool) -> Grant:
    """What the `Authorization` header allows, if that is enough."""
    scheme, _, given = header.decode("latin-1").partition(" ")
    given = given.strip() if scheme.lower() == "bearer" else ""
    if write and not settings.admin_key:
        raise HTTPException(403, "writes are off; start the server with SHOTPICK_ADMIN_KEY set")
    if _is(given, settings.admin_key):
        return Grant(write=True)
    if not write and _is(given, settings.api_key):
        return Grant()
    if settings.admin_key and given.startswith("eyJ"):
        try:
            grant = read_key(settings.admin_key, given)
        except jwt.InvalidTokenError as error:
            why = "has expired" if isinstance(error, jwt.ExpiredSignatureError) else "is not valid"
            raise _unauthorized(f"the key {why}; make another with `shotpick key`") from None
        if write and not grant.write:
            raise HTTPException(403, "this key only reads; make one with `shotpick key --write`")
        return grant
    if write or settings.api_key:
        variable = "SHOTPICK_ADMIN_KEY" if write else "SHOTPICK_API_KEY"
        raise _unauthorized(f"send the header Authorization: Bearer <the server's {variable}>")
    return Grant()


def namespace_of(http: Request, asked: str | None) -> str | None:
    """The namespace to work in. A namespace's key needs to name none, and may name no other."""
    own: str | None = http.scope.get("grant", Grant()).namespace
    if own and asked not in (None, own):
        raise HTTPException(403, f"this key works only in the namespace {own!r}")
    return own or asked


def _guard(settings: ServerSettings, *, write: bool, whole: bool = False) -> list[params.Depends]:
    async def check(http: Request, _: Bearer) -> None:
        if "grant" not in http.scope:  # Or the middleware has checked, before it read the body.
            header = dict(http.scope["headers"]).get(b"authorization", b"")
            http.scope["grant"] = authorize(settings, header, write=write)
        if whole and http.scope["grant"].namespace:
            raise HTTPException(
                403, "this concerns the whole selector; use the admin key, not a namespace's"
            )

    return [Depends(check)]


def readers(settings: ServerSettings, *, whole: bool = False) -> list[params.Depends]:
    """Guards selection and what shows examples. With `whole`, a namespace's key will not do."""
    keyed = settings.api_key or settings.admin_key
    return _guard(settings, write=False, whole=whole) if keyed else []


def writers(settings: ServerSettings) -> list[params.Depends]:
    """Guards edits."""
    return _guard(settings, write=True)


def admins(settings: ServerSettings) -> list[params.Depends]:
    """Guards what concerns a whole selector."""
    return _guard(settings, write=True, whole=True)
