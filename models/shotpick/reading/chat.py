"""From a conversation to the examples that it teaches."""

from collections.abc import Iterator
from typing import Any

from shotpick.errors import DataError
from shotpick.prompts.messages import spoken, transcript
from shotpick.reading.logs import normalised, take_log
from shotpick.schema.conversation import Message, check_turns, last_user_turn, text_of
from shotpick.schema.tools import as_output, calls_of


def from_chat(row: dict[str, Any]) -> dict[str, Any]:
    """A conversation as one row: its last answer is the output, and all before it the input."""
    rest, turns = _opened(row)
    if turns and turns[-1]["role"] == "assistant":
        rest["output"] = _output(turns.pop())
    if not turns:
        raise DataError("has no user message")
    if images := [turn["image"] for turn in turns if "image" in turn]:
        if len(images) > 1:
            raise DataError("has more than one image")
        rest["image"] = images[0]
    return {
        **rest,
        "input": spoken(turns[0]) if len(turns) == 1 else transcript(turns).rstrip("\n"),
    }


def taught_by(row: dict[str, Any], *, each_turn: bool) -> list[dict[str, Any]]:
    """A row for each call and each direct answer. What is said about a result teaches neither.

    Without `each_turn`, a conversation that has no calls stays one row.
    """
    rest, turns = _opened(row)
    if not (each_turn or any("tool_calls" in turn for turn in turns)):
        return [from_chat(row)] if not turns or turns[-1].get("weight") != 0 else []
    if last_user_turn(turns) is None:
        raise DataError("has no user message")
    rows = list(_lessons(turns))
    for number, lesson in enumerate(rows, 1):
        if len(rows) > 1 and rest.get("id") is not None:
            lesson["id"] = f"{rest['id']}#{number}"
    return [rest | lesson for lesson in rows]


def as_query(row: dict[str, Any]) -> dict[str, Any]:
    """A conversation as a row of a batch job: its `messages`, without a final answer."""
    rest = dict(row)
    log = take_log(rest) or []
    try:
        turns = check_turns(log)
        native = all(p.get("type") in ("text", "image_url") for t in turns for p in _parts(t))
    except ValueError:
        native = False
    if not native:
        turns = [_plain(turn) for turn in normalised(log)]
    if system := rest.pop("system", None):
        turns = [{"role": "system", "content": text_of({"content": system})}, *turns]
    if turns and turns[-1]["role"] == "assistant":
        rest["output"] = _output(turns.pop())
    return {name: value for name, value in rest.items() if name != "tools"} | {"messages": turns}


def _parts(turn: Message) -> list[dict[str, Any]]:
    return turn["content"] if isinstance(turn.get("content"), list) else []


def _opened(row: dict[str, Any]) -> tuple[dict[str, Any], list[Message]]:
    """The other columns, with the system's turns as `system`; and the other turns."""
    rest = {name: value for name, value in row.items() if name not in ("tools", "functions")}
    log = take_log(rest) or []
    if system := rest.pop("system", None):
        log = [{"role": "system", "content": system}, *log]
    turns = normalised(log)
    if said := [turn["content"] for turn in turns if turn["role"] == "system"]:
        rest["system"] = "\n".join(filter(None, said))
    return rest, [turn for turn in turns if turn["role"] != "system"]


def _lessons(turns: list[Message]) -> Iterator[dict[str, Any]]:
    for place, turn in enumerate(turns):
        asked = last_user_turn(turns[:place])
        if turn["role"] != "assistant" or asked is None or turn.get("weight") == 0:
            continue
        if "tool_calls" not in turn and (asked < place - 1 or not turn["content"].strip()):
            continue
        if any("image" in earlier for earlier in turns[:asked]):
            raise DataError("has an image before its last question; only the question can have one")
        lesson = {"input": turns[asked]["content"], "output": _output(turn)}
        around = {"history": turns[:asked], "steps": turns[asked + 1 : place]}
        lesson |= {name: [*map(_plain, part)] for name, part in around.items() if part}
        lesson |= {"image": turns[asked]["image"]} if "image" in turns[asked] else {}
        yield lesson | (
            {"said": turn["content"]} if "tool_calls" in turn and turn["content"] else {}
        )


def _plain(turn: Message) -> Message:
    return {name: value for name, value in turn.items() if name not in ("weight", "image")}


def _output(turn: Message) -> Any:
    return as_output(calls_of(turn["tool_calls"])) if turn.get("tool_calls") else turn["content"]
