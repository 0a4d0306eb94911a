"""Writes examples as one delimited message that follows the caller's conversation."""

import re
from collections.abc import Iterator, Sequence

from shotpick.prompts.template import Template
from shotpick.schema.conversation import Message, text_of
from shotpick.schema.examples import Example
from shotpick.schema.talk import NOTE_CLOSES, NOTE_OPENS
from shotpick.schema.tools import ToolCall, calls_of
from shotpick.schema.values import as_text, fingerprint

REFERENCE_BITS = 0xFFFFFFFF
"""A note names each example by this part of its id's fingerprint, so that none is shown twice."""

_PREFACE = "From other conversations, not from this one. Use none of their values."
_OWN_TAG = re.compile(r"<(?=\s*/?\s*(?:example|shotpick_examples)\b)", re.IGNORECASE)


def note(template: Template, examples: Sequence[Example], before: Sequence[str]) -> str:
    """Write the note. `before` are the instruction and the context, where there are any."""
    blocks = [
        f'<example ref="{fingerprint(e.id) & REFERENCE_BITS:08x}">\n'
        + _escaped("\n".join(_lines(template, e)))
        + "\n</example>"
        for e in map(template.shown, examples)
    ]
    parts = [*map(_escaped, filter(None, before)), *[_PREFACE] * bool(blocks), *blocks]
    return "\n".join([NOTE_OPENS, *parts, NOTE_CLOSES]) if parts else ""


def _lines(template: Template, example: Example) -> Iterator[str]:
    """Write an example's turns. An agent's need only the last one before its request."""
    history = example.history or []
    if example.context:
        yield _said("context", example.context)
    yield from _earlier(history[-1:] if template.is_agent else history)
    yield _said("user", template.turn(example.input, example.choices, bare=True))
    yield from _earlier(example.steps or [])
    calls = template.calls(example.output)
    yield _calling(calls) if calls else _said("assistant", as_text(example.output))


def _earlier(turns: Sequence[Message]) -> Iterator[str]:
    """Write the turns before an answer. A call is shown only by its result."""
    names: dict[str, str] = {}
    for turn in turns:
        made = turn.get("tool_calls") or []
        names |= {one["id"]: c["name"] for one, c in zip(made, calls_of(made), strict=True)}
        if turn["role"] == "tool":
            yield _said(f"result of {names.get(turn['tool_call_id'], 'a call')}", text_of(turn))
        elif text_of(turn):
            yield _said(turn["role"], text_of(turn))


def _calling(calls: Sequence[ToolCall]) -> str:
    return "\n".join(f"assistant calls: {c['name']} {as_text(c['arguments'])}" for c in calls)


def _said(who: str, text: str) -> str:
    """Indent the later lines, so that none can pass for a turn of its own."""
    return f"{who}: " + "\n  ".join(filter(str.strip, text.splitlines()))


def _escaped(text: str) -> str:
    return _OWN_TAG.sub("&lt;", text)
