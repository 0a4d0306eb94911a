"""Brings the messages of every provider and tracing tool into OpenAI's chat form.

Each module rewrites a message of its own source, and leaves any other alone. What they write is a
`role` with `content`, whose parts are text, images, and Anthropic's `tool_use` and `tool_result`.
"""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from shotpick.conversations.sources import (
    bedrock,
    gemini,
    langchain,
    openai_chat,
    opentelemetry,
    responses,
    sharegpt,
)
from shotpick.conversations.turns import Message, calling, reports_error, result
from shotpick.errors import DataError
from shotpick.values import as_text, without_nulls
from shotpick.values.tools import calls_of

_SOURCES = (langchain, responses, opentelemetry, gemini, bedrock, sharegpt, openai_chat)
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "chatbot", "ai"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
}
_UNSPOKEN = ("thinking", "redacted_thinking", "reasoning", "server_tool_use", "mcp_tool_use")
_MARKS = ("image", "unwanted", "failed")


def is_message(entry: Any) -> bool:
    """Tell whether a value has the shape of a message, from any source."""
    if not isinstance(entry, dict):
        return False
    said = entry.keys() & {"content", "parts", "tool_calls", "function_call"}
    return bool(
        (said and ("role" in entry or "parts" in entry))
        or {"from", "value"} <= entry.keys()
        or langchain.recognises(entry)
        or responses.recognises(entry)
    )


def normalised(log: Iterable[Any], *, strict: bool = True) -> list[Message]:
    """Convert a conversation. Every call gets a numbered id and, unless it is last, a result.

    A turn's content is text. It may also have an `image`; be `unwanted`, if the log says not to
    learn from it; or have `failed`, if it is a result.

    Args:
        log: Its messages.
        strict: Refuse what cannot be converted whole. Otherwise it is passed over.
    """
    turns: list[Message] = []
    waiting: dict[str, Any] = {}  # From the new id of each unanswered call to the log's.
    numbers = count(1)
    for turn in _joined(part for entry in log for part in _turns(entry, strict)):
        if turn["role"] == "tool":
            if not waiting and strict:
                raise DataError("has a tool result that follows no call")
            if waiting:
                own = (new for new, old in waiting.items() if old == turn["id"])
                del waiting[new := next(own, next(iter(waiting)))]
                failed = turn["failed"] or reports_error(turn["content"])
                turns.append(result(new, turn["content"]) | ({"failed": True} if failed else {}))
            continue
        turns += map(result, waiting)
        calls = turn.pop("calls")
        waiting = {f"call_{next(numbers)}": old for old, _ in calls}
        turns.append(
            turn | calling([c for _, c in calls], [*waiting], turn["content"]) if calls else turn
        )
    return turns


def unmarked(turn: Message) -> Message:
    """Make a converted turn a plain chat message. A failure that only a flag showed is said."""
    plain = {name: value for name, value in turn.items() if name not in _MARKS}
    if turn.get("failed") and not reports_error(turn["content"]):
        plain["content"] = f"Error: {turn['content']}"
    return plain


def _joined(turns: Iterable[Message]) -> list[Message]:
    """Make one turn of calls that are logged one by one, and of the text before them."""
    joined: list[Message] = []
    for turn in turns:
        if turn.get("calls") and joined and joined[-1]["role"] == turn["role"] == "assistant":
            last = joined[-1]
            last["calls"] += turn.pop("calls")
            last |= turn | {"content": "\n".join(filter(None, [last["content"], turn["content"]]))}
        else:
            joined.append(turn)
    return joined


def _turns(entry: Any, strict: bool) -> Iterator[Message]:
    """Yield a message's results, which some sources put in a user's turn, and then the rest."""
    for source in _SOURCES if isinstance(entry, dict) else ():
        entry = source.rewritten(without_nulls(entry))
    if not (isinstance(entry, dict) and isinstance(entry.get("role"), str)):
        if not strict and isinstance(entry, dict) and "type" in entry:  # An item that is new.
            return
        raise DataError('has a message that is not {"role": ..., "content": ...}')
    if (role := _ROLES.get(entry["role"].lower())) is None:
        raise DataError(
            f"has a message with the role {entry['role']!r}; use system, user, assistant or tool"
        )
    content = entry.get("content", "")
    parts = [*map(without_nulls, content if isinstance(content, list) else [content])]
    results = [p for p in parts if isinstance(p, dict) and p.get("type") == "tool_result"]
    if role == "tool" and not results:
        failed = entry.get("is_error") or entry.get("status") == "error"
        results = [
            {"tool_use_id": entry.get("tool_call_id"), "content": content, "is_error": failed}
        ]
    for one in results:
        said, failed = _result_text(one.get("content", "")), one.get("is_error") is True
        yield {"role": "tool", "id": one.get("tool_use_id"), "content": said, "failed": failed}
    if role == "tool":
        return
    turn = {"role": role} | _spoken(parts, strict)
    if any(entry.get(mark) in (0, "0", "False") for mark in ("weight", "loss", "train")):
        turn["unwanted"] = True
    if turn["content"] or turn["calls"] or not (results or parts == [] or entry.get("silent")):
        yield turn


def _spoken(parts: list[Any], strict: bool) -> Message:
    texts, turn = [], dict[str, Any](calls=[])
    for part in parts:
        match part:
            case {"type": str(kind)} if kind in _UNSPOKEN or kind.endswith("tool_result"):
                pass
            case str(text) | {"text": str(text)} | {"refusal": str(text)}:
                texts.append(text)
            case {"type": "tool_use"}:
                call = {"name": part.get("name"), "arguments": part.get("input")}
                if not (calls := calls_of(call)) and strict:
                    raise DataError(
                        "has a tool call without a name, or whose arguments are no JSON object"
                    )
                made = calls[0] if calls else {"name": str(call["name"]), "arguments": {}}
                turn["calls"].append((part.get("id"), made))
            case (
                {"image_url": {"url": image}} | {"image_url": image} | {"source": {"data": image}}
            ) if "image" not in turn and part.get("type") != "document":
                turn["image"] = image
            case _ if strict or not isinstance(part, dict):
                raise DataError("has a message with content other than text, calls and one image")
    return turn | {"content": "\n".join(filter(None, texts))}


def _result_text(content: Any) -> str:
    parts = [*map(without_nulls, content)] if isinstance(content, list) else []
    if parts and all(isinstance(p, dict) and p.keys() & {"text", "source"} for p in parts):
        return "\n".join(str(part.get("text", "[image]")) for part in parts)
    return as_text(content)
