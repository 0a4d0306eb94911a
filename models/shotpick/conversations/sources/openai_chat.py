"""Reads OpenAI's Chat Completions, whose form Mistral, Cohere, xAI and Ollama share."""

from typing import Any

from shotpick.conversations.sources.blocks import listed, tool_use


def rewritten(entry: dict[str, Any]) -> dict[str, Any]:
    calls = [*listed(entry, "tool_calls"), *filter(None, [entry.get("function_call")])]
    if not calls:
        return entry
    content = entry.get("content", "")
    parts = content if isinstance(content, list) else [content]
    uses = [*map(_use, calls)]
    listed_too = [use["id"] for use in uses if use["id"] is not None]
    # A merged stream leaves the call among the parts as well, but without its arguments.
    said = [part for part in parts if not _is_call(part) or part.get("id") not in listed_too]
    return entry | {"content": [*said, *uses]}


def _is_call(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "tool_use"


def _use(call: Any) -> dict[str, Any]:
    match call:
        case {"custom": {"name": name, "input": text}}:
            return tool_use(call.get("id"), name, {"input": text})
        case {"function": dict(function)} | dict(function):
            arguments = function.get("arguments", function.get("args", function.get("parameters")))
            return tool_use(call.get("id"), function.get("name"), arguments)
    return tool_use(None, None, None)
