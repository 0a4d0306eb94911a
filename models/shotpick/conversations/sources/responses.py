"""Reads OpenAI's Responses API, where each call and each result is an item of its own."""

from typing import Any

from shotpick.conversations.sources.blocks import tool_result, tool_use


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
    match entry["type"]:
        case "function_call":
            parts = [tool_use(call_id, name, entry.get("arguments"))]
        case "custom_tool_call":
            parts = [tool_use(call_id, name, {"input": entry.get("input")})]
        case "function_call_output" | "custom_tool_call_output":
            return {"role": "tool", "content": [tool_result(call_id, entry.get("output", ""))]}
        case _:  # Thinking, and the work of the provider's own tools.
            parts = []
    return {"role": "assistant", "content": parts}
