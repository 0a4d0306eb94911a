"""Brings the messages of every provider and tracing tool into OpenAI's chat form.

Each module rewrites a message of its own source, and leaves any other alone. What they write is a
`role` with `content`, whose parts are text, images, and Anthropic's `tool_use` and `tool_result`.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from shotpick.conversations.sources import (
    bedrock,
    gemini,
    langchain,
    openai_chat,
    opentelemetry,
    pydantic_ai,
    responses,
    sharegpt,
    speakers,
    vercel,
)
from shotpick.conversations.sources.parts import is_unwanted, result_text, spoken, unread_fields
from shotpick.conversations.turns import Message, calling, reports_error, result
from shotpick.errors import DataError
from shotpick.values import without_nulls

_SOURCES = (
    langchain,
    responses,
    opentelemetry,
    gemini,
    bedrock,
    vercel,
    sharegpt,
    speakers,
    openai_chat,
)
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
        or speakers.recognises(entry)
    )


def speakers_in(messages: Iterable[Any]) -> set[str]:
    """List the roles that speak in these messages, as far as they can be read."""
    found: set[str] = set()
    for message in messages:
        with suppress(DataError):
            found.update(turn["role"] for turn in _turns(message, False, None))
    return found


def normalised(
    log: Iterable[Any], *, strict: bool = True, report: Callable[[str], None] | None = None
) -> list[Message]:
    """Convert a conversation. Every call gets a numbered id and, unless it is last, a result.

    A turn's content is text. It may also have an `image`; be `unwanted`, if the log says not to
    learn from it; or have `failed`, if it is a result.

    Args:
        log: Its messages.
        strict: Refuse what cannot be converted whole. Otherwise it is passed over.
        report: Is told of what was not read, although the conversation can be used.
    """
    turns: list[Message] = []
    waiting: dict[str, Any] = {}  # From the new id of each unanswered call to the log's.
    numbers = count(1)
    others: list[Any] = []  # The log's ids of calls that the assistant did not make.
    for turn in _joined(part for entry in log for part in _turns(entry, strict, report)):
        if turn["role"] == "system" and turn["content"] in (
            t["content"] for t in turns[:3] if t["role"] == "system"
        ):
            continue  # Some logs repeat the instructions at every step.
        if turn["role"] != "assistant" and turn.get("calls"):
            others, turn["calls"] = [old for old, _ in turn["calls"]], []
            if report:
                report("calls that the assistant did not make were left out")
            if not turn["content"]:
                continue
        if turn["role"] == "tool" and turn["id"] in others:
            others.remove(turn["id"])
            continue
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
    """Make a converted turn a plain chat message. A failed result says so in its text."""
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


def _turns(entry: Any, strict: bool, report: Callable[[str], None] | None) -> Iterator[Message]:
    """Convert one entry of a log. In some sources it holds several messages."""
    several = isinstance(entry, dict) and (pydantic_ai.split(entry) or vercel.split(entry))
    for message in several or [entry]:
        yield from _converted(message, strict, report)


def _converted(entry: Any, strict: bool, report: Callable[[str], None] | None) -> Iterator[Message]:
    """Yield a message's results, which some sources put in a user's turn, and then the rest."""
    for source in _SOURCES if isinstance(entry, dict) else ():
        entry = source.rewritten(without_nulls(entry))
    if not (isinstance(entry, dict) and isinstance(entry.get("role"), str)):
        if not strict and isinstance(entry, dict) and "type" in entry:  # An item that is new.
            return
        raise DataError('has a message that is not {"role": ..., "content": ...}')
    if (role := speakers.ROLES.get(entry["role"].lower())) is None:
        raise DataError(
            f"has a message with the role {entry['role'][:40]!r}; "
            "use system, user, assistant or tool"
        )
    if report:
        for name in unread_fields(entry):
            report(f"a message's field {name[:40]!r} was not read")
    content = entry.get("content", "")
    parts = [*map(without_nulls, content if isinstance(content, list) else [content])]
    results = [p for p in parts if isinstance(p, dict) and p.get("type") == "tool_result"]
    if role == "tool" and not results:
        failed = bool(entry.get("is_error") or entry.get("error")) or entry.get("status") == "error"
        answered = entry.get("tool_call_id", entry.get("id"))
        results = [{"tool_use_id": answered, "content": content, "is_error": failed}]
    elif role == "tool" and strict:
        spoken(parts, strict=True)  # It refuses what lies beside the results and is not known.
    for one in results:
        said, failed = result_text(one.get("content", "")), one.get("is_error") is True
        yield {"role": "tool", "id": one.get("tool_use_id"), "content": said, "failed": failed}
    if role == "tool":
        return
    turn = {"role": role} | spoken(parts, strict=strict)
    if strict and role == "assistant" and is_unwanted(entry):
        turn["unwanted"] = True
    if turn["content"] or turn["calls"] or not (results or parts == []):
        yield turn
