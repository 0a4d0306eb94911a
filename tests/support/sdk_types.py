"""Checks values against the providers' SDKs' own types."""

from functools import cache

from pydantic import TypeAdapter


@cache
def _adapter(kind):
    return TypeAdapter(list[kind])


def validated(kind, value):
    """Iterables in the SDKs' types are checked only as they are read."""

    def read(item):
        if not isinstance(item, str | int | float | None):
            for part in item.values() if isinstance(item, dict) else item:
                read(part)

    read(_adapter(kind).validate_python(value))
