"""Gathers a file that has one message a line into conversations."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shotpick.conversations.sources import is_message, speakers_in
from shotpick.reading.columns import Columns
from shotpick.reading.logs import OTHER_LINES, is_log
from shotpick.reading.record import Record

LINES_TO_TELL = 30
"""How many of a file's first rows show whether it has one message a line."""
_WRAPPERS = ("message", "payload", "item", "data")
_THREADS = (
    *("conversation_id", "conversationId", "session_id", "sessionId", "thread_id", "threadId"),
    *("chat_id", "dialogue_id", "trace_id"),
)
_PEOPLE = ("user_id", "userId", "customer_id")


def are_events(head: Sequence[Record], columns: Columns) -> bool:
    """Tell from its first rows whether a file has one message a line."""
    rows = [record.content for record in head if not record.problem]
    messages = [found for row in rows if (found := _message_in(row))]
    if columns.inputs or not messages or any(columns.recognised(row) == 2 for row in rows):
        return False
    return {"user", "assistant"} <= speakers_in(messages) and not any(
        is_log(row) for row in rows if not _message_in(row)
    )


def gathered(records: Iterable[Record]) -> Iterator[Record]:
    """Yield a row for each conversation, numbered by its first line.

    Lines belong together if they name the same conversation. A line that names none belongs to the
    one before it, unless it opens a session or is a system prompt after other messages.
    """
    rows: dict[Any, Record] = {}
    key: Any = None
    for record in records:
        if record.problem:
            if key in rows:  # The lost line may be any part of this conversation.
                rows[key] = rows[key]._replace(problem=f"has a line that {record.problem}")
            continue
        line, message = record.content, _message_in(record.content)
        earlier = rows[key].content["messages"] if key in rows else []
        if thread := next((line[name] for name in _THREADS if line.get(name) is not None), None):
            key = str(thread), bool(line.get("isSidechain")), str(line.get("agentId"))
        elif line.get("type") == "session_meta" or (
            message and message.get("role") == "system" and speakers_in(earlier[-1:]) - {"system"}
        ):
            key = record.number
        row = rows.setdefault(key, Record(record.number, {"messages": [], OTHER_LINES: []})).content
        row.update({name: line[name] for name in _PEOPLE if line.get(name)})
        if message is None or line.get("isMeta"):
            row[OTHER_LINES].append(line)
        else:
            known = (*_THREADS, *_PEOPLE)
            row["messages"].append({k: v for k, v in message.items() if k not in known})
    yield from (record for record in rows.values() if record.content["messages"])


def _message_in(line: Any) -> dict[str, Any] | None:
    inner = (line.get(name) for name in _WRAPPERS if name != "data" or "type" not in line)
    return next((one for one in (*inner, line) if is_message(one)), None)
