"""Reads OpenTelemetry's GenAI messages: a `role`, and `parts` that each have a `type`."""

from typing import Any

from shotpick.conversations.sources.blocks import listed, tool_result, tool_use


def rewritten(entry: dict[str, Any]) -> dict[str, Any]:
    if "parts" not in entry:
        return entry
    return entry | {"parts": [_part(part) for part in listed(entry, "parts")]}


def _part(part: Any) -> Any:
    match part:
        case {"type": "text", "content": text}:
            return {"text": text}
        case {"type": "tool_call"}:
            return tool_use(part.get("id"), part.get("name"), part.get("arguments"))
        case {"type": "tool_call_response"}:
            return tool_result(part.get("id"), part.get("response", part.get("result", "")))
        case {"type": "blob", "modality": "image", "content": data}:
            return {"source": {"data": data}}
    return part
