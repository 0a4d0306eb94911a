"""Rows in OpenAI's chat format."""

from typing import Any

from shotpick.errors import DataError


def from_chat(row: dict[str, Any]) -> dict[str, Any]:
    """The last answer is the output, the turns before it the input, and `system` is metadata."""
    rest = {name: value for name, value in row.items() if name != "messages"}
    turns = []
    for message in row["messages"]:
        if not (isinstance(message, dict) and isinstance(role := message.get("role"), str)):
            raise DataError('has a message that is not {"role": ..., "content": ...}')
        message = _without_image(message, rest)
        if role in ("system", "developer"):
            rest["system"] = "\n".join(filter(None, [rest.get("system"), _text(message)]))
        else:
            turns.append((role, _text(message) or message.get("tool_calls") or ""))
    if turns and turns[-1][0] == "assistant":
        rest["output"] = turns.pop()[1]
    if not turns:
        raise DataError("has no user message")
    transcript = "\n".join(f"{role}: {text}" for role, text in turns)
    return {**rest, "input": turns[0][1] if len(turns) == 1 else transcript}


def _without_image(message: dict[str, Any], row: dict[str, Any]) -> dict[str, Any]:
    """Moves a message's image to `row`."""
    if not isinstance(parts := message.get("content"), list):
        return message
    kept = []
    for part in parts:
        match part:
            case {"image_url": {"url": url}} if "image" not in row:
                row["image"] = url
            case _:
                kept.append(part)
    return {**message, "content": kept}


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else [content]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise DataError("has a message with content other than text and one image")
    return "\n".join(part["text"] for part in parts)
