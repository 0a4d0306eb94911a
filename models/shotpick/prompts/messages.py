"""Chat messages in OpenAI's form: text, images, and calls with their results."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from shotpick.prompts.anthropic import for_anthropic
from shotpick.schema.conversation import Message, text_of
from shotpick.schema.images import for_llm, image_in
from shotpick.schema.tools import ToolCall, as_output, calls_of
from shotpick.schema.values import as_text

__all__ = ["Message", "for_anthropic", "image_of", "message", "text_of"]

RESULT = "OK"
"""Of a demonstrated call. A logged result would be stale data for the model to quote."""


def message(role: str, text: str, image: str | None = None) -> Message:
    if image is None:
        return {"role": role, "content": text}
    url = "data:{};base64,{}".format(*for_llm(image))
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
    return {"role": role, "content": parts}


def image_of(turn: Message) -> tuple[str, str] | None:
    """The media type and the base64 of a message's first image."""
    parts = turn.get("content")
    return next(filter(None, map(image_in, parts)), None) if isinstance(parts, list) else None


def calling(calls: Sequence[ToolCall], ids: Sequence[str], text: str | None = None) -> Message:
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
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def answered(calls: Sequence[ToolCall], fresh: Iterator[str]) -> list[Message]:
    ids = [next(fresh) for _ in calls]
    return [calling(calls, ids), *map(result, ids)]


def fresh_ids(turns: Iterable[Message]) -> Iterator[str]:
    """Ids that `turns` do not use. They have nine letters and digits, as some servers demand."""
    used = {call["id"] for turn in turns for call in turn.get("tool_calls") or ()}
    return (id for number in count(1) if (id := f"demo{number:05}") not in used)


def renumbered(turns: Iterable[Message] | None, fresh: Iterator[str]) -> Iterator[Message]:
    """An example's own turns, with ids that no other example in the prompt has."""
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
    """A message as plain text, with its calls as JSON."""
    calls = calls_of(turn.get("tool_calls") or [])
    return "\n".join(filter(None, [text_of(turn), as_text(as_output(calls)) if calls else ""]))


def transcript(turns: Iterable[Message] | None) -> str:
    return "".join(f"{turn['role']}: {spoken(turn)}\n" for turn in turns or ())
