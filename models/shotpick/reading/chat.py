"""Turns a conversation into the examples that it teaches."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from shotpick.conversations.reading import in_chat_form
from shotpick.conversations.sources import normalised, unmarked
from shotpick.conversations.turns import Message, last_user_turn
from shotpick.conversations.writing import spoken, transcript
from shotpick.errors import DataError
from shotpick.limits import MAX_EXAMPLE_CHARS
from shotpick.reading.logs import Log
from shotpick.values import as_text, digest
from shotpick.values.tools import Tool, as_output, as_tools, calls_of, fits

_KEPT_TURNS = 40
"""Of the history, and of the steps, so that a long conversation is read in linear time."""
_KEPT_CHARS = MAX_EXAMPLE_CHARS // 3
_KEPT_RESULT_CHARS = _KEPT_CHARS // 4

LeftOut = Callable[[str], None]
"""Is told why something is not taught."""


def as_one_row(log: Log, turns: list[Message] | None = None) -> dict[str, Any]:
    """Make a conversation one row: its last answer is the output, and all before it the input."""
    rest, turns = _apart(log, normalised(log.messages) if turns is None else turns)
    if turns and turns[-1]["role"] == "assistant":
        rest["output"] = _output(turns.pop())
    if not turns:
        raise DataError("has no user message")
    if images := [turn["image"] for turn in turns if "image" in turn]:
        if len(images) > 1:
            raise DataError("has more than one image")
        rest["image"] = images[0]
    said = spoken(turns[0]) if len(turns) == 1 else transcript(turns).rstrip("\n")
    return {**rest, "input": said}


def taught_by(
    log: Log, turns: list[Message], tools: Mapping[str, Tool], left_out: LeftOut, *, each_turn: bool
) -> list[dict[str, Any]]:
    """Make a row of each call and each reply.

    Args:
        log: The conversation as it was found.
        turns: Its messages, converted and masked.
        tools: The schemas that will be served, by name.
        left_out: Told about each answer that is not taught.
        each_turn: If false, a conversation that has no calls stays one row.
    """
    if not (each_turn or any("tool_calls" in turn for turn in turns)):
        return [] if turns and turns[-1].get("unwanted") else [as_one_row(log, turns)]
    rest, turns = _apart(log, turns)
    if last_user_turn(turns) is None:
        raise DataError("has no user message")
    rows = [rest | lesson for lesson in _lessons(turns, tools, left_out)]
    if len(rows) > 1:
        name = digest([turns, as_text(rest)], 8).hex() if rest.get("id") is None else rest["id"]
        rows = [row | {"id": f"{name}#{number}"} for number, row in enumerate(rows, 1)]
    return rows


def as_query(log: Log) -> dict[str, Any]:
    """Make a conversation a row of a batch job: its `messages`, without a final answer."""
    turns, rest = None, dict(log.rest)
    with suppress(ValueError):
        turns = list(log.messages) if in_chat_form(log.messages) else None
    turns = turns or [unmarked(turn) for turn in normalised(log.messages)]
    if turns and turns[-1]["role"] == "assistant":
        rest["output"] = _output(turns.pop())
    return rest | {"messages": turns} | ({"tools": [*as_tools(log.tools)]} if log.tools else {})


def _apart(log: Log, turns: list[Message]) -> tuple[dict[str, Any], list[Message]]:
    """Return the other columns, with the system's turns as `system`; and the other turns."""
    rest = dict(log.rest)
    if said := [turn["content"] for turn in turns if turn["role"] == "system"]:
        rest["system"] = "\n".join(filter(None, said))
    return rest, [turn for turn in turns if turn["role"] != "system"]


def _lessons(
    turns: list[Message], tools: Mapping[str, Tool], left_out: LeftOut
) -> Iterator[dict[str, Any]]:
    plain = [_stored(turn) for turn in turns]
    sizes = [len(as_text(turn)) for turn in plain]
    failed = {turn["tool_call_id"] for turn in turns if turn.get("failed")}
    pictured = next((i for i, turn in enumerate(turns) if "image" in turn), len(turns))

    def latest(start: int, end: int, opening: str) -> list[Message]:
        """Cut a run of turns to its end, so that it still opens with that role."""
        first = max(start, end - _KEPT_TURNS)
        while first < end and (
            sum(sizes[first:end]) > _KEPT_CHARS
            or (first > start and plain[first]["role"] != opening)
        ):
            first += 1
        return plain[first:end]

    asked = None
    for place, turn in enumerate(turns):
        asked = place if turn["role"] == "user" else asked
        calls = turn.get("tool_calls") or []
        if turn["role"] != "assistant" or asked is None or not (calls or turn["content"].strip()):
            continue
        if pictured < asked:
            raise DataError("has an image before its last question; only the question can have one")
        if turn.get("unwanted"):
            left_out("an answer that is marked as not to be learned")
        elif not (turns[asked]["content"].strip() or "image" in turns[asked]):
            left_out("an answer to an empty user turn")
        elif any(call["id"] in failed for call in calls):
            left_out("a call that failed")
        elif not all(fits(c, tools[c["name"]]) for c in calls_of(calls) if c["name"] in tools):
            left_out("a call that does not fit the schema that is served")
        else:
            lesson = {
                "input": turns[asked]["content"],
                "output": _output(turn),
                "history": latest(0, asked, "user"),
                "steps": latest(asked + 1, place, "assistant"),
                "image": turns[asked].get("image"),
                "said": calls and turn["content"],
            }
            yield {name: value for name, value in lesson.items() if value or name == "input"}


def _stored(turn: Message) -> Message:
    plain = unmarked(turn)
    if turn["role"] == "tool" and len(plain["content"]) > _KEPT_RESULT_CHARS:
        plain["content"] = plain["content"][:_KEPT_RESULT_CHARS] + "…"
    return plain


def _output(turn: Message) -> Any:
    return as_output(calls_of(turn["tool_calls"])) if turn.get("tool_calls") else turn["content"]
