"""Converts OpenAI's chat form to that of its Responses API."""

from collections.abc import Iterable, Iterator
from typing import Any

from shotpick.conversations.turns import Message, text_of
from shotpick.values.tools import Tool


def for_responses(turns: Iterable[Message]) -> Iterator[Message]:
    """Yield the items of `input`. What is such an item already stays as it is."""
    for turn in turns:
        role, content = turn.get("role"), turn.get("content")
        if role == "tool":
            output = {"call_id": turn.get("tool_call_id"), "output": text_of(turn)}
            yield {"type": "function_call_output", **output}
        elif role is None or "type" in turn:
            yield turn
        elif role == "assistant":
            if text := text_of(turn):  # OpenAI does without the type, but llama-server does not.
                yield {"type": "message", "role": role, "content": text}
            yield from map(_call, turn.get("tool_calls") or ())
        else:
            yield turn | ({"content": [*map(_part, content)]} if isinstance(content, list) else {})


def tool_for_responses(tool: Tool) -> dict[str, Any]:
    return {"type": "function", "strict": False, **tool["function"]}


def _call(call: dict[str, Any]) -> Message:
    if "custom" in call:
        return {"type": "custom_tool_call", "call_id": call.get("id"), **call["custom"]}
    return {"type": "function_call", "call_id": call.get("id"), **call.get("function", {})}


def _part(part: dict[str, Any]) -> dict[str, Any]:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
    return part
