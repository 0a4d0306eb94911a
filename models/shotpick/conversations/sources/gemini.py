"""Reads Gemini's `contents`, in the spelling of its REST API or of its Python SDK."""

from typing import Any

from shotpick.conversations.sources.blocks import listed, tool_result, tool_use


def rewritten(entry: dict[str, Any]) -> dict[str, Any]:
    if "parts" not in entry:
        return entry
    rest = {name: value for name, value in entry.items() if name != "parts"}
    parts = [_part(part) for part in listed(entry, "parts")]
    return {"role": "user", **rest, "content": [part for part in parts if part is not None]}


def _part(part: Any) -> Any:
    match part:
        case {"thought": True}:
            return None
        case {"functionCall": dict(call)} | {"function_call": dict(call)}:
            return tool_use(call.get("id") or call.get("name"), call.get("name"), call.get("args"))
        case {"functionResponse": dict(said)} | {"function_response": dict(said)}:
            content = said.get("response", "")
            if isinstance(content, dict) and [*content] in (["output"], ["result"]):
                (content,) = content.values()
            return tool_result(said.get("id") or said.get("name"), content)
        case {"inlineData": {"data": data}} | {"inline_data": {"data": data}}:
            return {"source": {"data": data}}
    return part
