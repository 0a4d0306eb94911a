"""Chat logs of OpenAI, Anthropic and ShareGPT, all brought into OpenAI's form."""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from shotpick.errors import DataError
from shotpick.prompts.messages import calling, result
from shotpick.schema.conversation import Message
from shotpick.schema.tools import ToolCall, calls_of
from shotpick.schema.values import as_text

_COLUMNS = ("messages", "conversations", "conversation")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(
        ("assistant", "gpt", "chatgpt", "model", "bot", "ai", "function_call"), "assistant"
    ),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
}
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_UNSPOKEN = ("thinking", "redacted_thinking")


def is_log(row: dict[str, Any]) -> bool:
    return take_log(dict(row)) is not None


def take_log(row: dict[str, Any]) -> list[Any] | None:
    """Take a row's turns out of it, if it is a conversation."""
    if "input" in row:
        return None
    if column := next((name for name in _COLUMNS if isinstance(row.get(name), list)), None):
        return list(row.pop(column))
    halves = [row.get("prompt"), row.get("completion")]
    if all(isinstance(half, list) and half and isinstance(half[0], dict) for half in halves):
        return [*row.pop("prompt"), *row.pop("completion")]
    return None


def normalised(log: list[Any]) -> list[Message]:
    """Every call gets a numbered id and, unless it ends the log, a result.

    A turn's content is text. It may also have an `image`, and the `weight` that it was given.
    """
    turns: list[Message] = []
    waiting: dict[str, Any] = {}  # From the new id of each unanswered call to the log's.
    numbers = count(1)
    for turn in (part for entry in log for part in _turns(entry)):
        if turn["role"] == "tool":
            if not waiting:
                raise DataError("has a tool result that follows no call")
            new = next((n for n, old in waiting.items() if old == turn["id"]), next(iter(waiting)))
            turns.append(result(new, turn["content"]))
            del waiting[new]
            continue
        turns += map(result, waiting)
        calls = turn.pop("calls")
        waiting = {f"call_{next(numbers)}": old for old, _ in calls}
        turns.append(
            turn | calling([c for _, c in calls], [*waiting], turn["content"]) if calls else turn
        )
    return turns


def _turns(entry: Any) -> Iterator[Message]:
    """Anthropic's results stand inside a user's turn, so one entry can be several turns."""
    given = entry.get("role", entry.get("from")) if isinstance(entry, dict) else None
    if not isinstance(given, str):
        raise DataError('has a message that is not {"role": ..., "content": ...}')
    if (role := _ROLES.get(given.lower())) is None:
        raise DataError(
            f"has a message with the role {given!r}; use system, user, assistant or tool"
        )
    content = entry.get("content", entry.get("value")) or ""
    if role == "tool":
        yield {"role": role, "id": entry.get("tool_call_id"), "content": _result_text(content)}
        return
    turn: Message = {"role": role} | ({"weight": entry["weight"]} if "weight" in entry else {})
    made = [*(entry.get("tool_calls") or ()), *filter(None, [entry.get("function_call")])]
    if given == "function_call":
        made, content = [content], ""
    texts, results = [], []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(text) | {"text": str(text)}:
                texts.append(text)
            case {"type": "tool_use"}:
                made.append(
                    {"id": part.get("id"), "name": part.get("name"), "arguments": part.get("input")}
                )
            case {"type": "tool_result"}:
                said = _result_text(part.get("content") or "")
                results.append({"role": "tool", "id": part.get("tool_use_id"), "content": said})
            case {"image_url": {"url": image}} | {"source": {"data": image}} if "image" not in turn:
                turn["image"] = image
            case {"type": kind} if kind in _UNSPOKEN:
                pass
            case _:
                raise DataError("has a message with content other than text, calls and one image")
    text = "\n".join(texts)
    if role == "assistant" and (tagged := _TAGGED_CALL.findall(text)):
        made, text = made + tagged, _TAGGED_CALL.sub("", text).strip()
    yield from results
    if text or not results:
        yield turn | {"content": text, "calls": [pair for one in made for pair in _calls(one)]}


def _calls(made: Any) -> list[tuple[Any, ToolCall]]:
    if not (calls := calls_of(made)):
        raise DataError("has a tool call without a name, or whose arguments are no JSON object")
    return [(made.get("id") if isinstance(made, dict) else None, call) for call in calls]


def _result_text(content: Any) -> str:
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        return "\n".join(str(part["text"]) for part in content)
    return as_text(content)
