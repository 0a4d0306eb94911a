"""Chat messages in OpenAI's form: text, images, and calls with their results."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from shotpick.conversations.turns import Message, calling, result, text_of
from shotpick.values import as_text
from shotpick.values.images import for_llm, image_in
from shotpick.values.tools import ToolCall, as_output, calls_of

CLOSING = "Done."
"""Ends a demonstration after its results: some providers refuse a user's turn right there."""


def message(role: str, text: str, image: str | None = None) -> Message:
    if image is None:
        return {"role": role, "content": text}
    url = "data:{};base64,{}".format(*for_llm(image))
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
    return {"role": role, "content": parts}


def image_of(turn: Message) -> tuple[str, str] | None:
    """Return the media type and the base64 of a message's first image."""
    parts = turn.get("content")
    return next(filter(None, map(image_in, parts)), None) if isinstance(parts, list) else None


def answered(calls: Sequence[ToolCall], fresh: Iterator[str]) -> list[Message]:
    """Write a demonstration's calls, their results, and the turn that closes it."""
    ids = [next(fresh) for _ in calls]
    return [calling(calls, ids), *map(result, ids), message("assistant", CLOSING)]


def one_call_a_turn(turns: Sequence[Message]) -> Iterator[Message]:
    """Split parallel calls, so that each is followed by its own result."""
    results = {turn["tool_call_id"]: turn for turn in turns if turn["role"] == "tool"}
    for turn in turns:
        for number, call in enumerate(turn.get("tool_calls") or ()):
            yield turn | {"tool_calls": [call], "content": None if number else turn["content"]}
            yield results[call["id"]]
        if turn["role"] != "tool" and not turn.get("tool_calls"):
            yield turn


def with_text(turn: Message, *, before: str = "", after: str = "") -> Message:
    """Add text to a message, whether its content is text or parts."""
    if isinstance(content := turn["content"], str):
        return turn | {"content": "\n\n".join(filter(None, [before, content, after]))}
    kind = "input_text" if any(part.get("type") == "input_text" for part in content) else "text"
    first, last = ([{"type": kind, "text": text}] * bool(text) for text in (before, after))
    return turn | {"content": [*first, *content, *last]}


def fresh_ids(turns: Iterable[Message]) -> Iterator[str]:
    """Yield call ids that `turns` do not use. Each has nine characters, as some servers demand."""
    used = as_text(list(turns))
    return (id for number in count(1) if (id := f"demo{number:05}") not in used)


def renumbered(turns: Iterable[Message] | None, fresh: Iterator[str]) -> Iterator[Message]:
    """Return an example's own turns, with ids that no other example in the prompt has."""
    waiting: list[tuple[str, str]] = []
    for turn in turns or ():
        if calls := turn.get("tool_calls"):
            waiting = [(call["id"], next(fresh)) for call in calls]
            yield calling(calls_of(calls), [new for _, new in waiting], text_of(turn))
        elif turn["role"] == "tool":
            place = [old for old, _ in waiting].index(turn["tool_call_id"])
            yield result(waiting.pop(place)[1], text_of(turn))
        else:
            yield message(turn["role"], text_of(turn))


def spoken(turn: Message) -> str:
    """Write a message as plain text, with its calls as JSON."""
    calls = calls_of(turn.get("tool_calls") or [])
    return "\n".join(filter(None, [text_of(turn), as_text(as_output(calls)) if calls else ""]))


def transcript(turns: Iterable[Message] | None) -> str:
    return "".join(f"{turn['role']}: {spoken(turn)}\n" for turn in turns or ())
