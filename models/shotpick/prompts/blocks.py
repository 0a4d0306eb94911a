"""Writes examples as one block of delimited text, for a user's turn or for a note."""

import re
from collections.abc import Iterator, Sequence

from shotpick.conversations.episode import items_of, lines_of
from shotpick.conversations.reading import BLOCK_CLOSES, BLOCK_OPENS
from shotpick.conversations.turns import Message, text_of
from shotpick.prompts.template import Template
from shotpick.schema.examples import Example
from shotpick.values import as_text, fingerprint
from shotpick.values.tools import ToolCall, calls_of

REFERENCE_BITS = 0xFFFFFFFF
"""A block names each example by this part of its id's fingerprint, so that none is shown twice."""

_PREFACE = "From other conversations, not from this one. Use none of their values."
_OF_EPISODES = "What the assistant did in similar past conversations. Use none of their values."
_OWN_TAG = re.compile(r"<(?=\s*/?\s*(?:example|shotpick_examples)\b)", re.IGNORECASE)


def block(template: Template, examples: Sequence[Example], before: Sequence[str] = ()) -> str:
    """Write examples as one delimited block. `before` are the instruction and the context."""
    parts = [_escaped(text) for text in before if text]
    if examples:
        parts.append(_OF_EPISODES if items_of(examples[-1].output) else _PREFACE)
        parts += (tagged(template, example) for example in examples)
    return "\n".join([BLOCK_OPENS, *parts, BLOCK_CLOSES]) if parts else ""


def tagged(template: Template, example: Example) -> str:
    """Write one example between its tags."""
    if items_of(example.output):
        lines = [_said(who, text) if who else text for who, text in lines_of(example.output)]
    else:
        lines = [*_lines(template, template.shown(example))]
    reference, text = fingerprint(example.id) & REFERENCE_BITS, _escaped("\n".join(lines))
    return f'<example ref="{reference:08x}">\n{text}\n</example>'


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
