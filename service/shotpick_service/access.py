"""Read and admin keys."""

import hashlib
import hmac
from typing import Annotated

from fastapi import Depends, HTTPException, params
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from shotpick_service.settings import ServerSettings

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _is(given: HTTPAuthorizationCredentials | None, key: str | None) -> bool:
    """Compares hashes in constant time, so that not even a key's length shows."""
    if not (given and key):
        return False
    sent = hashlib.sha256(given.credentials.encode("latin-1")).digest()
    return hmac.compare_digest(sent, hashlib.sha256(key.encode()).digest())


def _unauthorized(variable: str) -> HTTPException:
    message = f"send the header Authorization: Bearer <the server's {variable}>"
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def readers(settings: ServerSettings) -> list[params.Depends]:
    """Guards selection and every route that shows examples. The admin key reads too."""

    async def check(given: Bearer) -> None:
        if not _is(given, settings.api_key) | _is(given, settings.admin_key):
            raise _unauthorized("SHOTPICK_API_KEY")

    return [Depends(check)] if settings.api_key else []


def admins(settings: ServerSettings) -> list[params.Depends]:
    """Guards every route that changes something."""

    async def check(given: Bearer) -> None:
        if not settings.admin_key:
            raise HTTPException(403, "writes are off; start the server with SHOTPICK_ADMIN_KEY set")
        if not _is(given, settings.admin_key):
            raise _unauthorized("SHOTPICK_ADMIN_KEY")

    return [Depends(check)]
