"""Reads OpenAI's Chat Completions, whose form Mistral, Cohere, xAI and Ollama share."""

from typing import Any

from shotpick.conversations.sources.blocks import listed, tool_use


def rewritten(entry: dict[str, Any]) -> dict[str, Any]:
    calls = [*listed(entry, "tool_calls"), *filter(None, [entry.get("function_call")])]
    if not calls:
        return entry
    content = entry.get("content", "")
    parts = content if isinstance(content, list) else [content]
    made = {part.get("id") for part in parts if isinstance(part, dict) and "input" in part}
    uses = [use for use in map(_use, calls) if use["id"] is None or use["id"] not in [*made]]
    return entry | {"content": [*parts, *uses]}


def _use(call: Any) -> dict[str, Any]:
    match call:
        case {"custom": {"name": name, "input": text}}:
            return tool_use(call.get("id"), name, {"input": text})
        case {"function": dict(function)} | dict(function):
            arguments = function.get("arguments", function.get("args", function.get("parameters")))
            return tool_use(call.get("id"), function.get("name"), arguments)
    return tool_use(None, None, None)
