"""Reads Amazon Bedrock's Converse API."""

from typing import Any

from shotpick.conversations.sources.blocks import listed, tool_result, tool_use
from shotpick.values import as_text, without_nulls


def rewritten(entry: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(entry.get("content"), list):
        return entry
    parts = map(_part, listed(entry, "content"))
    return entry | {"content": [part for part in parts if part is not None]}


def _part(part: Any) -> Any:
    match part:
        case {"toolUse": dict(call)}:
            return tool_use(call.get("toolUseId"), call.get("name"), call.get("input"))
        case {"toolResult": {"content": list(blocks)} as said}:
            text = "\n".join(_text(without_nulls(block)) for block in blocks)
            return tool_result(said.get("toolUseId"), text, failed=said.get("status") == "error")
        case {"image": {"source": {"bytes": data}}}:
            return {"source": {"data": data}}
        case {"reasoningContent": _} | {"cachePoint": _}:
            return None
    return part


def _text(block: Any) -> str:
    match block:
        case {"text": value} | {"json": value}:
            return as_text(value)
    return "[image]"
