"""Conversations in OpenAI's chat form."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, PlainValidator

from shotpick.limits import MAX_LIST_ITEMS
from shotpick.values import as_text, check_json
from shotpick.values.tools import ToolCall, calls_of

Message = dict[str, Any]
SYSTEM_ROLES = ("system", "developer")
_ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")


_ERROR = re.compile(
    r"\W{0,3}(?:\w*Error\b|\w*Exception\b|(?i:error|failed)\b(?![\"'])|Traceback \()"
    r"|\{[^{\[]{0,200}?\"(?:error\"\s*:\s*(?!null|false|0\b|\"\"|\{\}|\[\])[^\s]"
    r"|(?:success|ok)\"\s*:\s*false|status\"\s*:\s*\"error\")"
)

RESULT = "OK"
"""Of a demonstrated call. A logged result would be stale data for the model to quote."""


def calling(calls: Sequence[ToolCall], ids: Sequence[str], text: str | None = None) -> Message:
    """Write the assistant's turn that makes these calls."""
    made = [
        {
            "id": id,
            "type": "function",
            "function": {"name": c["name"], "arguments": as_text(c["arguments"])},
        }
        for c, id in zip(calls, ids, strict=True)
    ]
    return {"role": "assistant", "content": text or None, "tool_calls": made}


def result(call_id: str, text: str = RESULT) -> Message:
    """Write the turn that answers a call."""
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def reports_error(text: str) -> bool:
    """Tell from how a tool's result begins whether the call failed."""
    return _ERROR.match(text) is not None


def text_of(turn: Message) -> str:
    """Return a message's text, without its images and calls."""
    content = turn.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))


def last_user_turn(turns: Sequence[Message]) -> int | None:
    return next((i for i in reversed(range(len(turns))) if turns[i]["role"] == "user"), None)


def check_messages(value: Any) -> list[Any]:
    """Check a list of messages in any form. In Python, an SDK's objects become dicts."""
    if not isinstance(value, list) or not 0 < len(value) <= MAX_LIST_ITEMS:
        raise ValueError(f"must be a list of 1 to {MAX_LIST_ITEMS:,} chat messages")
    turns = [_dumped(turn) for turn in value]
    for i, turn in enumerate(turns):
        if isinstance(turn, dict) and isinstance(turn.get("content"), list):
            turns[i] = turn | {"content": [_dumped(part) for part in turn["content"]]}
    return list(check_json(turns))


def _dumped(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True, by_alias=True)
    return value


def check_turns(value: Any) -> list[Message]:
    """Check messages that must be in OpenAI's chat form, and return them as they were given."""
    return check_roles(check_messages(value))


def check_roles(turns: list[Any]) -> list[Message]:
    """Do as `check_turns` does, for messages that have passed `check_messages`."""
    for number, turn in enumerate(turns):
        if problem := _problem(turn):
            raise ValueError(f"message {number} {problem}")
    return turns


def unanswered(turns: Sequence[Message]) -> str | None:
    """Say why providers would refuse these turns: each call needs one result, right after it."""
    waiting: list[str] = []
    for turn in turns:
        if turn["role"] == "tool" and turn["tool_call_id"] not in waiting:
            return f"has a result for the call {turn['tool_call_id']!r}, which was not made"
        if turn["role"] == "tool":
            waiting.remove(turn["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = [call["id"] for call in turn.get("tool_calls") or ()]
    return f"has no result for the call {waiting[0]!r}" if waiting else None


def _problem(turn: Any) -> str | None:
    if not isinstance(turn, dict) or turn.get("role") not in _ROLES:
        return f"needs a role: {', '.join(_ROLES)}"
    content, calls = turn.get("content"), turn.get("tool_calls") or []
    parts = isinstance(content, list) and all(isinstance(part, dict) for part in content)
    if not (parts or isinstance(content, str) or (content is None and turn["role"] == "assistant")):
        return "needs content: text, or a list of parts"
    if turn["role"] == "tool" and not isinstance(turn.get("tool_call_id"), str):
        return "needs a tool_call_id"
    if calls and not (
        isinstance(calls, list)
        and calls_of(calls)
        and all(isinstance(c.get("id"), str) for c in calls)
    ):
        return "has a call without an id, a function name, or a JSON object as its arguments"
    return None


Turns = Annotated[list[Message], PlainValidator(check_turns, json_schema_input_type=list[Message])]
