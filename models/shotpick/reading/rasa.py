"""Reads Rasa's training data, which lists each intent with all of its examples."""

import re
from typing import Any

_KINDS = {"intent", "synonym", "regex", "lookup"}
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]*\)|\{[^{}]*\}|\[\{[^\[\]]*\}\])")


def is_entry(row: dict[str, Any]) -> bool:
    """Tell an item of Rasa's `nlu` list."""
    return (
        "examples" in row
        and len(row.keys() - {"examples", "metadata"}) == 1
        and bool(row.keys() & _KINDS)
    )


def rows_of(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """Make a row of each example of an intent, without the markup of its entities."""
    listed = entry["examples"] if "intent" in entry else []
    if isinstance(listed, str):
        listed = [line.strip().removeprefix("- ") for line in listed.splitlines()]
    if not isinstance(listed, list):
        return []
    texts = (
        str((one.get("text") if isinstance(one, dict) else one) or "").strip() for one in listed
    )
    return [
        {"input": _ENTITY.sub(r"\1", text), "output": entry["intent"]} for text in texts if text
    ]
