"""JSON values: checking, rendering and hashing."""

import hashlib
import json
import math
import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator
from pydantic_core import to_json

from shotpick.limits import MAX_NESTING

PLACEHOLDER = re.compile(r"<[a-z0-9_]+_\d+>")
"""What stands in place of a masked value."""
_MOST_FIELDS = 50


def check_json(value: Any, depth: int = 0) -> Any:
    """Return `value` if it survives a round trip through UTF-8 JSON, else raise ValueError."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError("holds half a surrogate pair; send valid Unicode") from None
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("holds NaN or Infinity, which JSON cannot carry; use null")
    elif isinstance(value, dict | list):
        if depth >= MAX_NESTING:
            raise ValueError(f"is nested deeper than the limit of {MAX_NESTING} levels")
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise ValueError("has an object key that is not text")
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            if not (type(item) is str and item.isascii()):
                check_json(item, depth + 1)
    elif value is not None and not isinstance(value, int):
        raise ValueError(f"holds a {type(value).__name__}, which is not a JSON value")
    return value


def _checked(value: Any) -> Any:
    return check_json(value)


Checked = AfterValidator(_checked)
Text = Annotated[str, Checked]


def as_text(value: Any) -> str:
    """Write a value as text: a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(value: Any, size: int = 16) -> bytes:
    """Return a hash of a JSON value that ignores the order of object keys."""
    return hashlib.blake2b(_canonical(value).encode(), digest_size=size).digest()


def fingerprint(value: Any) -> int:
    """Hash a value to a signed 64-bit integer, to keep in arrays."""
    return int.from_bytes(digest(value, 8), "little", signed=True)


def without_nulls(value: Any) -> Any:
    """Drop an object's null fields. Return any other value as it is."""
    return {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value


def as_number(value: object) -> float | None:
    """Return the finite number that a value is or spells, if any."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if abs(number) < 1e30 else None


def at_most_bytes(limit: int) -> Callable[[Any], Any]:
    """Make a validator that refuses a value whose JSON is longer than `limit`."""

    def check(value: Any) -> Any:
        if (size := len(to_json(value))) > limit:
            raise ValueError(f"has {size:,} bytes; the limit is {limit:,}")
        return value

    return check


def few_fields(given: Any) -> Any:
    """Refuse a flood of fields at once, where validation would report each."""
    if isinstance(given, dict) and len(given) > _MOST_FIELDS:
        raise ValueError(f"has {len(given):,} fields, and most are unknown")
    return given
