"""Shortens an example from an agent's log to what led to its action."""

from typing import Any

from shotpick.conversations.turns import Message, calling, last_user_turn, text_of
from shotpick.schema.examples import Example
from shotpick.values import as_text
from shotpick.values.tools import as_output, calls_of, parsed

_REQUEST, _REPLY, _RESULT, _EARLIER, _ARGUMENT = 160, 160, 100, 100, 300
"""The most characters of each."""
_SHORT_REQUEST_WORDS = 12


def brief(example: Example) -> Example:
    """Keep the request and the last call with the gist of its result.

    A short request, such as "Yes", also keeps the turns that it answers. An example without turns
    around it stays whole.
    """
    if not (example.turns_around and isinstance(example.input, str)):
        return example
    calls, output = calls_of(example.output), example.output
    if calls:
        output = as_output([call | {"arguments": _clipped(call["arguments"])} for call in calls])
    short = not example.steps and len(example.input.split()) <= _SHORT_REQUEST_WORDS
    return example.model_copy(
        update={
            "input": _opening(example.input, _REQUEST),
            "output": _opening(output, _REPLY) if isinstance(output, str) else output,
            "history": (short and _last_exchange(example.history or [])) or None,
            "steps": _last_step(example.steps or []) or None,
        }
    )


def _last_exchange(history: list[Message]) -> list[Message]:
    asked = last_user_turn(history)
    if asked is None or history[-1]["role"] != "assistant":
        return []
    said = text_of(history[-1])
    return [
        {"role": "user", "content": _opening(text_of(history[asked]), _EARLIER // 2)},
        {"role": "assistant", "content": _opening(said[::-1], _EARLIER)[::-1]},
    ]


def _last_step(steps: list[Message]) -> list[Message]:
    start = next((i for i in reversed(range(len(steps))) if steps[i].get("tool_calls")), None)
    if start is None:
        return []
    made = steps[start]["tool_calls"]
    calls = [call | {"arguments": _clipped(call["arguments"])} for call in calls_of(made)]
    results = [turn for turn in steps[start:] if turn["role"] == "tool"]
    return [
        calling(calls, [call["id"] for call in made]),
        *(turn | {"content": _gist(text_of(turn), _RESULT // len(results))} for turn in results),
    ]


def _gist(result: str, size: int) -> str:
    if len(result) > size and isinstance(items := parsed(result), list) and len(items) > 1:
        result = f"{len(items)} items: {as_text(items[0])}"
    return _opening(result, size)


def _clipped(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _clipped(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_clipped(item) for item in value]
    if isinstance(value, str) and len(value) > _ARGUMENT:  # A cut one would teach half a command.
        return f"<{len(value):,} characters>"
    return value


def _opening(text: str, size: int) -> str:
    """Cut a text to at most `size` characters, between words where it has any."""
    if len(text) <= size:
        return text
    start = text[: max(1, size - 1)]
    return (start.rpartition(" ")[0] if " " in start[size // 2 :] else start) + "…"
