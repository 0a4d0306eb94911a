"""From OpenAI's chat form to Anthropic's."""

import re
from collections.abc import Iterable
from typing import Any

from shotpick.errors import RequestError
from shotpick.schema.conversation import SYSTEM_ROLES, Message, text_of
from shotpick.schema.images import image_in, shrunk
from shotpick.schema.tools import Tool, calls_of

Block = dict[str, Any]
_NOTHING = '""'  # That API refuses a turn without text.
_LONGEST_EDGE, _MOST_PIXELS = 1568, 1_150_000  # It scales larger images down to this itself.


def for_anthropic(turns: Iterable[Message], cached: int = 0) -> tuple[str, list[Message]]:
    """`system` and `messages`. The first `cached` turns are marked as a prefix to cache."""
    system: list[str] = []
    converted: list[tuple[str, list[Block]]] = []
    for number, turn in enumerate(turns, 1):
        if turn["role"] in SYSTEM_ROLES:
            system.append(text_of(turn))
            continue
        role, blocks = "assistant" if turn["role"] == "assistant" else "user", _blocks(turn)
        if number == cached:
            blocks[-1]["cache_control"] = {"type": "ephemeral"}
        if converted and converted[-1][0] == role:  # Results and the next question share a turn.
            converted[-1][1].extend(blocks)
        else:
            converted.append((role, blocks))
    messages = [
        {
            "role": role,
            "content": b[0]["text"] if len(b) == 1 and b[0].keys() == {"type", "text"} else b,
        }
        for role, b in converted
    ]
    return "\n\n".join(system), messages


def tools_for_anthropic(tools: Iterable[Tool]) -> list[dict[str, Any]]:
    return [
        {
            "input_schema" if key == "parameters" else key: value
            for key, value in tool["function"].items()
        }
        for tool in tools
    ]


def _blocks(turn: Message) -> list[Block]:
    if turn["role"] == "tool":
        return [
            {
                "type": "tool_result",
                "tool_use_id": _id(turn["tool_call_id"]),
                "content": text_of(turn),
            }
        ]
    content, calls = turn.get("content") or "", turn.get("tool_calls") or []
    parts = [{"text": content}] if isinstance(content, str) else content
    blocks = [block for block in map(_block, parts) if block.get("text", "no text").strip()]
    blocks += [
        {
            "type": "tool_use",
            "id": _id(given["id"]),
            "name": call["name"],
            "input": call["arguments"],
        }
        for given, call in zip(calls, calls_of(calls), strict=True)
    ]
    return blocks or [{"type": "text", "text": _NOTHING}]


def _block(part: dict[str, Any]) -> Block:
    if image := image_in(part):
        kind, data = shrunk(*image, _LONGEST_EDGE, _MOST_PIXELS)
        return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
    match part:
        case {"image_url": {"url": str(url)}}:
            return {"type": "image", "source": {"type": "url", "url": url}}
        case {"text": str(text)} | {"refusal": str(text)}:
            return {"type": "text", "text": text}
    raise RequestError(
        "messages", "has a part that is neither text nor an image; use format messages"
    )


def _id(call_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id) or "_"
