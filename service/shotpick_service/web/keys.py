"""Keys that work in one namespace only: JWTs, signed with the admin key."""

import hashlib
import re
import time
from functools import lru_cache

import jwt

from shotpick import ShotpickError

NAMESPACE = r"^[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,127}$"
_AUDIENCE = "shotpick"


def make_key(admin_key: str, namespace: str, *, write: bool = False, days: float = 30) -> str:
    """Make a key for one namespace, of every selector on the servers with this admin key.

    Args:
        admin_key: Changing it revokes every key that it signed.
        namespace: The only one that the key works in.
        write: Whether it may also edit that namespace's examples.
        days: Until it expires.
    """
    if not re.fullmatch(NAMESPACE, namespace):
        raise ShotpickError(
            "a namespace has 1 to 128 letters, digits and _ . : @ -, and starts with no sign"
        )
    claims = {
        "aud": _AUDIENCE,
        "sub": namespace,
        "write": write,
        "exp": int(time.time() + 86400 * days),
    }
    return jwt.encode(claims, _secret(admin_key), "HS256")


def read_key(admin_key: str, key: str) -> tuple[str, bool]:
    """Return a key's namespace, and whether it may write. Raises `jwt.InvalidTokenError`."""
    claims = jwt.decode(
        key, _secret(admin_key), ["HS256"], {"require": ["exp", "sub"]}, audience=_AUDIENCE
    )
    if not re.fullmatch(NAMESPACE, claims["sub"]):
        raise jwt.InvalidTokenError
    return claims["sub"], claims.get("write") is True


@lru_cache(maxsize=8)
def _secret(admin_key: str) -> bytes:
    """Derive the signing secret slowly, or a customer could test guesses of the admin key."""
    return hashlib.scrypt(
        admin_key.encode(), salt=b"shotpick namespace key", n=2**13, r=8, p=1, dklen=32
    )
