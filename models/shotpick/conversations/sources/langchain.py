"""Reads LangChain's messages, as `model_dump`, `messages_to_dict` and `dumpd` write them."""

from typing import Any

from shotpick.values import without_nulls

_TYPES = ("human", "ai", "system", "tool", "function")


def recognises(entry: dict[str, Any]) -> bool:
    match entry:
        case {"type": kind, "content": _} | {"type": kind, "data": {"content": _}} if (
            kind in _TYPES
        ):
            return True
        case {"lc": 1, "kwargs": {"content": _}}:
            return True
    return False


def rewritten(entry: dict[str, Any]) -> dict[str, Any]:
    match entry:
        case {"lc": 1, "id": [*_, str(name)], "kwargs": dict(fields)}:
            entry = {"role": name.partition("Message")[0], **without_nulls(fields)}
        case {"type": kind, "data": dict(fields)} if kind in _TYPES:
            entry = {"role": kind, **without_nulls(fields)}
        case {"type": kind} if kind in _TYPES:
            entry = {"role": kind, **entry}
    if isinstance(more := entry.get("additional_kwargs"), dict) and not entry.get("tool_calls"):
        return entry | {name: more.get(name) for name in ("tool_calls", "function_call")}
    return entry
