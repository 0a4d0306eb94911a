"""Reads LangChain's messages, as `model_dump`, `messages_to_dict` and `dumpd` write them."""

from typing import Any

from shotpick.conversations.sources.blocks import listed, tool_use
from shotpick.values import without_nulls

_TYPES = ("human", "ai", "system", "tool", "function", "AIMessageChunk")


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
            entry = {"role": kind.partition("Message")[0], **without_nulls(fields)}
        case {"type": kind} if kind in _TYPES:
            entry = {"role": kind.partition("Message")[0], **entry}
    if isinstance(entry.get("content"), list):
        entry = entry | {"content": [*map(_part, listed(entry, "content"))]}
    if isinstance(more := entry.get("additional_kwargs"), dict) and not entry.get("tool_calls"):
        return entry | {name: more.get(name) for name in ("tool_calls", "function_call")}
    return entry


def _part(part: Any) -> Any:
    match part:
        case {"type": "tool_call" | "tool_call_chunk"}:
            return tool_use(
                part.get("id"), part.get("name"), part.get("args", part.get("arguments"))
            )
        case {"type": "function_call", "call_id": call_id}:
            return tool_use(call_id, part.get("name"), part.get("arguments"))
        case {"type": "non_standard", "value": value}:
            return value
        case {"type": "image", "base64": image} | {"type": "image", "url": image}:
            return {"image_url": image}
    return part
