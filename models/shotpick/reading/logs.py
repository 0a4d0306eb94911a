"""Finds the conversation in a row by its shape, wherever in the row it lies."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shotpick.conversations.sources import is_message
from shotpick.conversations.verdicts import Verdict, verdict_of
from shotpick.reading.columns import Columns
from shotpick.values import without_nulls
from shotpick.values.tools import parsed

LOG_COLUMNS = ("messages", "conversations", "conversation", "contents", "gen_ai.input.messages")
OTHER_LINES = "lines without a message"
"""The column in which a file with one message a line has its other lines."""
_ASKED = (*LOG_COLUMNS, "input", "inputs", "prompt", "request", "body", "attributes")
_ANSWERED = (
    *("chosen", "preferred_output", "gen_ai.output.messages"),
    *("output", "outputs", "response", "completion", "choices", "candidates", "ideal"),
)
_REJECTED = ("rejected", "non_preferred_output")
_ELSEWHERE = (OTHER_LINES, "history", "steps", "metadata", "tools", *_REJECTED, *_ANSWERED)
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_TOOLS = ("tools", "functions", "toolConfig", "gen_ai.tool.definitions")
_NO_VERDICTS = {
    *(*_ANSWERED, *_TOOLS, *_SYSTEM, *LOG_COLUMNS, "non_preferred_output"),
    *("message", "content", "arguments", "kwargs", "observation", "logprobs", "avgLogprobs"),
    *("response_format", "safetyRatings", "content_filter_results", "prompt_filter_results"),
}
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ")
_DEEPEST = 3


@dataclass(frozen=True)
class Log:
    """One row's conversation, still in its source's form."""

    messages: list[Any]
    tools: Any
    rest: dict[str, Any]
    """The row's other columns."""
    bad: str | None
    """The mark that says not to learn from it."""
    notes: tuple[str, ...] = ()
    """What the row holds that may matter, and was not used."""


def is_log(row: dict[str, Any]) -> bool:
    return find_log(row) is not None


def find_log(row: dict[str, Any]) -> Log | None:
    """Find a row's messages, its answer and its tools. None for a row of plain columns."""
    row = {name: _opened(value) for name, value in row.items()} if _may_be_log(row) else {}
    if not (found := _asked(row)):
        return None
    column, holder, messages = found
    answers = ((name, place) for name in _ANSWERED for place in (holder, row) if place.get(name))
    name, place = next(answers, ("", {}))
    reply, wrappers = _reply(place.get(name), 0)
    if holder.get("messages") is not messages and len(reply) > 1 and reply[0] == messages[0]:
        messages = []  # A preference set repeats the prompt in its answer.
    elif _has_answered(messages) and not any(map(is_message, reply)):
        name, reply = "", []
    reply = [
        {"role": "assistant", "content": one} if isinstance(one, str) else one for one in reply
    ]
    system = next(
        filter(None, map((row | holder).get, (*_SYSTEM, "gen_ai.system_instructions"))), 0
    )
    tools: Any = next(filter(None, map((row | holder).get, _TOOLS)), [])
    tools = tools.get("tools", []) if isinstance(tools, dict) else _opened(tools)
    if declared := [message["content"] for message in messages if _declares_a_tool(message)]:
        messages, tools = [one for one in messages if not _declares_a_tool(one)], tools or declared
    used = {column, name, OTHER_LINES, *_SYSTEM, *_TOOLS, *_REJECTED}
    verdict = _verdict(row, wrappers, reply)
    notes = [f'"{field[:40]}" looks like a verdict, and was not used' for field in verdict.unused]
    notes += ["lines that hold no message were passed over"] * bool(row.get(OTHER_LINES))
    rest = {key: value for key, value in row.items() if key not in used}
    return Log([*_system(system), *messages, *reply], tools, rest, verdict.bad, tuple(notes))


def _declares_a_tool(message: Any) -> bool:
    """Tell a tool's schema that a tracer has put among the messages, as Langfuse does."""
    match message:
        case {"role": "tool", "content": {"function": {"name": _}} | {"input_schema": _}}:
            return not message.get("tool_call_id")
    return False


def _may_be_log(row: dict[str, Any]) -> bool:
    """Rule most rows of a table out quickly."""
    return any(
        isinstance(value, list | dict | bool)
        or (isinstance(value, str) and value.startswith(("[{", "[\n", "[ ", "{", "\n\nHuman: ")))
        for value in row.values()
    )


def _opened(value: Any) -> Any:
    """Parse a cell that holds JSON, as tables and traces store whatever is nested."""
    return parsed(value) if isinstance(value, str) and value.startswith(("[", "{")) else value


def _asked(row: dict[str, Any]) -> tuple[str, dict[str, Any], list[Any]] | None:
    """Find the column, the object that holds the messages, and the messages."""
    plain = isinstance(row.get("input"), str)
    for name in () if plain else LOG_COLUMNS:
        if isinstance(found := row.get(name), list) and not any(isinstance(m, str) for m in found):
            return name, row, found
    own_columns = Columns().recognised(row) == 2
    others = () if own_columns else (name for name in row if name not in _ELSEWHERE)
    alone = () if Columns().recognised(row) else ("history",)
    for name in (*_ASKED, *others, *alone):
        if not plain and (nested := next(_within(row, name, 0), None)):
            return name, *nested
    question = next((name for name in ("input", "prompt") if isinstance(row.get(name), str)), "")
    replies = (_reply(row.get(name), 0)[0] for name in _ANSWERED)
    judged = "completion" in row and isinstance(row.get("label"), bool)
    if question and (judged or any(is_message(one) for reply in replies for one in reply)):
        return question, row, [{"role": "user", "content": row[question]}]
    if isinstance(chosen := row.get("chosen"), str) and (said := _SPEAKER.split(chosen)[1:]):
        row["chosen"] = [{"role": r, "content": t} for r, t in zip(*[iter(said)] * 2, strict=True)]
    return ("chosen", row, row["chosen"][:1]) if _are_messages(row.get("chosen")) else None


def _within(holder: dict[str, Any], name: str, depth: int) -> Iterator[tuple[dict[str, Any], Any]]:
    match _opened(holder.get(name)):
        case [list(messages)] | list(messages) if _are_messages(messages):
            yield holder, messages
        case dict(inner) if depth < _DEEPEST:
            for key in (key for key in inner if key not in _ELSEWHERE):
                yield from _within(inner, key, depth + 1)
            if "model" in inner and isinstance(inner.get("input"), str):
                yield inner, [{"role": "user", "content": inner["input"]}]


def _are_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and is_message(value[0])


def _has_answered(messages: list[Any]) -> bool:
    last = messages[-1] if messages and isinstance(messages[-1], dict) else {}
    return (last.get("role") or last.get("from")) in ("assistant", "gpt", "model")


def _reply(value: Any, depth: int) -> tuple[list[Any], list[Any]]:
    """Take the answer's messages, or its text, out of a response. Also list what wrapped them."""
    value = without_nulls(value if depth == 0 or not isinstance(value, str) else _opened(value))
    if isinstance(opened := _opened(value), list) and _are_messages(opened):
        return opened, []
    if isinstance(value, str) or is_message(value):
        return [value], []
    if isinstance(value, list) and value and depth <= 2 * _DEEPEST:
        return _reply(value[0], depth + 1)
    inside = ("body", "choices", "candidates", "generations", "output", "message", "messages")
    for name in (*inside, "content") if isinstance(value, dict) and depth <= 2 * _DEEPEST else ():
        found, wrappers = _reply(value.get(name), depth + 1)
        if any(map(is_message, found)):
            return found, [value, *wrappers]
    return [], []


def _system(given: Any) -> list[dict[str, Any]]:
    if not (given := given if isinstance(given, str) else without_nulls(given)):
        return []
    if isinstance(given, dict):
        return [given | {"role": "system"}]
    return [{"role": "system", "parts" if isinstance(given, list) else "content": given}]


def _verdict(row: dict[str, Any], wrappers: list[Any], reply: list[Any]) -> Verdict:
    """Read the verdicts in a row, and in what wraps its answer."""
    if str(row.get("label")).lower() == "false":
        return Verdict('"label" is false')
    said = ("tool_calls", "function_call", "parts", "input", "args", "text")
    around = [
        {k: v for k, v in one.items() if k not in said}
        for one in (*wrappers, *reply)
        if isinstance(one, dict)
    ]
    return verdict_of(row | {"": around}, _is_content)


def _is_content(name: str, value: Any) -> bool:
    nested = isinstance(value, list | dict)
    return (
        name in _NO_VERDICTS
        or (name == "rejected" and not isinstance(value, bool))
        or (
            nested and name not in ("", OTHER_LINES) and (_are_messages(value) or is_message(value))
        )
    )
