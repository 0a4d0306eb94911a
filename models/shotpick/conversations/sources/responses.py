"""Reads OpenAI's Responses API, where each call and each result is an item of its own."""

from typing import Any

from shotpick.conversations.sources.blocks import listed, tool_result, tool_use

_READ = ("type", "call_id", "name", "arguments", "input", "output")


def recognises(entry: dict[str, Any]) -> bool:
    """Tell whether this is an item other than a message."""
    kind = entry.get("type")
    return (
        isinstance(kind, str)
        and not entry.get("role")
        and (
            kind in ("reasoning", "item_reference", "compaction")
            or kind.startswith("mcp_")
            or (kind.endswith(("_call", "_call_output")) and bool(entry.keys() & {"id", "call_id"}))
        )
        and kind != "tool_call"
    )


def rewritten(entry: dict[str, Any]) -> dict[str, Any]:
    if not recognises(entry):
        return entry
    call_id, name = entry.get("call_id"), entry.get("name")
    rest = {field: value for field, value in entry.items() if field not in _READ}
    role = "assistant"
    match entry["type"]:
        case "function_call":
            part = tool_use(call_id, name, entry.get("arguments"))
        case "custom_tool_call":
            part = tool_use(call_id, name, {"input": entry.get("input")})
        case "function_call_output" | "custom_tool_call_output":
            role, part = "tool", tool_result(call_id, entry.get("output", ""))
        case _:  # Thinking, and the work of the provider's own tools.
            return {"role": role, "content": []}
    return rest | {"role": role, "content": [part, *listed(entry, "content")]}
