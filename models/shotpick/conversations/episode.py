"""An episode: what an agent did in one past conversation, without anybody's words.

It is the output `{"episode": [...]}`. Each item is a call, or `WAITS` where the assistant spoke
and the user answered. With prose, `{"user": ...}` and `{"assistant": ...}` stand in its place.
"""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import groupby
from typing import Any

from shotpick.values import as_text
from shotpick.values.tools import ToolCall, calls_of

WAITS = "replies, and waits for the user"
_CODE_KEYS = ("command", "cmd", "sql", "code", "script", "expression", "path", "pattern", "patch")
_CODE = re.compile(
    r"(?is)\s*(?:select\b.*\bfrom\b|insert into|update \S+ set|delete from|with \w+ as)"
)
_LONGEST_CODE, _MOST_ITEMS, _MOST_ALIKE = 600, 3, 2


def as_episode(items: Sequence[Any]) -> dict[str, Any]:
    return {"episode": [*items]}


def items_of(output: Any) -> list[Any]:
    """List what happened in an episode. Any other output has nothing."""
    match output:
        case {"episode": list(items)} if len(output) == 1:
            return items
    return []


def calls_in(output: Any) -> list[ToolCall]:
    return [item for item in items_of(output) if isinstance(item, dict) and "name" in item]


def tools_called(output: Any) -> set[str]:
    """Name the tools that an episode, or any other output, calls."""
    return {call["name"] for call in calls_in(output) or calls_of(output)}


def without_prose(value: Any, declared: Container[str], key: str = "") -> Any:
    """Replace what a person may have said in a call's arguments. Code and enums stay."""
    if isinstance(value, dict):
        return {name: without_prose(item, declared, name) for name, item in value.items()}
    if isinstance(value, list):
        more = [f"<and {len(value) - _MOST_ITEMS} more>"] if len(value) > _MOST_ITEMS else []
        return [*(without_prose(item, declared, key) for item in value[:_MOST_ITEMS]), *more]
    if not isinstance(value, str) or value.lower() in declared:
        return value
    if key.lower().rpartition("_")[2] in _CODE_KEYS or _CODE.match(value):
        return value if len(value) <= _LONGEST_CODE else f"<{len(value):,} characters of code>"
    is_short = len(value.split()) < 3 and len(value) <= (80 if value.isascii() else 8)
    return value if is_short else "<text>"


def lines_of(output: Any) -> Iterator[tuple[str, str]]:
    """Yield who acts and how. A long run of calls to one tool is shortened, and says so."""
    for name, run in groupby(items_of(output), lambda i: isinstance(i, dict) and i.get("name")):
        items = [*run]
        if name:
            for call in items[:_MOST_ALIKE]:
                yield "calls", f"{name} {as_text(call['arguments'])}"
            if len(items) > _MOST_ALIKE:
                yield "calls", f"{name} again, {len(items) - _MOST_ALIKE} more like these"
        elif WAITS in items:
            yield "", WAITS
        else:
            yield from (pair for item in items for pair in item.items())
