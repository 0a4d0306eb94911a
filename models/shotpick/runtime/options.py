"""Declaring a setting once, for Python and for the command line."""

from typing import Any, NamedTuple

from pydantic import Field


class OnCommandLine(NamedTuple):
    """Where a setting's flag differs from its field. Put it in the field's `Annotated`."""

    metavar: str | None = None
    kind: Any = None
    """The flag's type, if the field also takes values that only Python can give."""


def option(text: str, **rules: Any) -> Any:
    """Mark a field as a flag with this help text. Pydantic checks the `rules`."""
    return Field(description=text, **rules)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
