"""Conversations in OpenAI's chat form."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, PlainValidator

from shotpick.limits import MAX_LIST_ITEMS
from shotpick.schema.tools import calls_of
from shotpick.schema.values import check_json

Message = dict[str, Any]
SYSTEM_ROLES = ("system", "developer")
_ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")


def text_of(turn: Message) -> str:
    """A message's text, without its images and calls."""
    content = turn.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))


def last_user_turn(turns: Sequence[Message]) -> int | None:
    return next((i for i in reversed(range(len(turns))) if turns[i]["role"] == "user"), None)


def check_turns(value: Any) -> list[Message]:
    """The messages as they were given. In Python, an SDK's message objects become dicts."""
    if not isinstance(value, list) or not 0 < len(value) <= MAX_LIST_ITEMS:
        raise ValueError(f"must be a list of 1 to {MAX_LIST_ITEMS:,} chat messages")
    turns = [t.model_dump(exclude_none=True) if isinstance(t, BaseModel) else t for t in value]
    for number, turn in enumerate(check_json(turns)):
        if problem := _problem(turn):
            raise ValueError(f"message {number} {problem}")
    return turns


def unanswered(turns: Sequence[Message]) -> str | None:
    """Why providers would refuse these turns: each call needs one result, right after it."""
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
