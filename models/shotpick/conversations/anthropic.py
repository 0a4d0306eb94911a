"""From OpenAI's chat form to Anthropic's."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from shotpick.conversations.sources.openai_chat import rewritten
from shotpick.conversations.turns import SYSTEM_ROLES, Message, text_of
from shotpick.errors import RequestError
from shotpick.values.images import image_in, shrunk
from shotpick.values.tools import Tool, calls_of

Block = dict[str, Any]
_NOTHING = '""'  # That API refuses a turn without text.
_OPENAI_PARTS = ("image_url", "input_audio", "file", "refusal")
_LONGEST_EDGE, _MOST_PIXELS = 1568, 1_150_000  # It scales larger images down to this itself.


def for_anthropic(turns: Iterable[Message], cached: int = 0) -> tuple[str, list[Message]]:
    """Convert turns to `system` and `messages`.

    The first `cached` are marked as a prefix to cache.
    """
    system: list[str] = []
    converted: list[tuple[str, list[Block]]] = []
    for number, turn in enumerate(turns, 1):
        if turn["role"] in SYSTEM_ROLES:
            system.append(text_of(turn))
            if not converted:
                continue
        role, blocks = "assistant" if turn["role"] == "assistant" else "user", _blocks(turn)
        if number == cached:
            blocks[-1] = blocks[-1] | {"cache_control": {"type": "ephemeral"}}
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


def is_anthropic(turns: Iterable[Message]) -> bool:
    """Tell whether that API would take these turns as they are."""
    for turn in turns:
        content = turn.get("content")
        blocks = [{"text": content}] if isinstance(content, str) else content
        if turn.keys() != {"role", "content"} or turn["role"] not in ("user", "assistant"):
            return False
        if not blocks or any(b.get("type") in _OPENAI_PARTS or _is_blank(b) for b in blocks):
            return False
    return True


def system_of(turns: Sequence[Message]) -> str | list[Block]:
    """Join the system's turns. They stay blocks if one is marked for the cache."""
    blocks = [block for turn in turns for block in _blocks(turn)]
    if any("cache_control" in block for block in blocks):
        return blocks
    return "\n\n".join(map(text_of, turns))


def _is_blank(block: Block) -> bool:
    return not str(block.get("text", "no text")).strip()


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
                "tool_use_id": _id(str(turn.get("tool_call_id"))),
                "content": text_of(turn),
            }
        ]
    content, calls = turn.get("content") or "", turn.get("tool_calls") or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    blocks = [block for block in map(_block, parts) if not _is_blank(block)]
    for use in rewritten({"tool_calls": calls, "content": []})["content"]:
        made = calls_of({"name": use["name"], "arguments": use["input"]})
        blocks.append(
            use | {"id": _id(str(use["id"])), "input": made[0]["arguments"] if made else {}}
        )
    return blocks or [{"type": "text", "text": _NOTHING}]


def _block(part: dict[str, Any]) -> Block:
    if image := image_in(part):
        kind, data = shrunk(*image, _LONGEST_EDGE, _MOST_PIXELS)
        return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
    match part:
        case {"image_url": {"url": str(url)}}:
            return {"type": "image", "source": {"type": "url", "url": url}}
        case {"type": kind} if kind not in _OPENAI_PARTS:
            return part
        case {"text": str(text)} | {"refusal": str(text)}:
            return {"type": "text", "text": text}
    raise RequestError(
        "messages", "has a part that is neither text nor an image; use format messages"
    )


def _id(call_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id) or "_"
