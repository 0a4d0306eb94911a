"""Builds a request's finished prompt, in the format that it asks for."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from shotpick.errors import DataError, RequestError
from shotpick.prompts.anthropic import for_anthropic, is_anthropic, system_of, tools_for_anthropic
from shotpick.prompts.contexts import grouped, without_repeats
from shotpick.prompts.messages import message, one_call_a_turn, with_text
from shotpick.prompts.note import note
from shotpick.prompts.responses import for_responses, tool_for_responses
from shotpick.prompts.template import Template
from shotpick.schema.conversation import SYSTEM_ROLES, Message, text_of
from shotpick.schema.examples import Example
from shotpick.schema.request import Request
from shotpick.schema.selection import Selection
from shotpick.schema.tools import Tool, as_tools, is_built_in, tool_names
from shotpick.schema.values import as_text


class _Layout(NamedTuple):
    """A prompt's turns in order. `own` are the caller's, in the form that they came in."""

    system: list[Message]
    pinned: list[Message]
    picked: list[Message]
    own: list[Message]
    note: list[Message]


class Additions(NamedTuple):
    """What a selection adds to a conversation, for a caller that leaves the rest untouched."""

    instruction: str
    """For the system's text, unless that has it already."""
    turns: list[Message]
    note: str | None


def uses_note(template: Template, placement: str | None, *, conversation: bool = True) -> bool:
    """Tell where the examples go. For a log's, a note follows a conversation by default."""
    if placement is None:
        return template.chat and conversation and not template.images
    return placement == "note"


def additions(template: Template, request: Request, selection: Selection) -> Additions:
    """Write only what `formatted` adds to the request's messages, in the request's format."""
    shown = [Example.model_construct(**vars(one)) for one in selection.demonstrations]
    count, shown = (
        sum(bool(d.pinned) for d in selection.demonstrations),
        without_repeats(shown, None)[0],
    )
    layout = _layout(template, request, shown[:count], shown[count:])
    turns = [*layout.pinned, *layout.picked]
    if request.format == "anthropic":
        turns = for_anthropic(turns, len(layout.pinned) if request.cache else 0)[1]
    elif request.format == "responses":
        turns = [*for_responses(turns)]
    instructed = layout.system != (request.messages or [])[: len(layout.system)]
    note = layout.note[0]["content"] if layout.note else None
    return Additions(template.instruction * instructed, turns, note)


def formatted(
    template: Template,
    request: Request,
    pinned: Sequence[Example],
    picked: Sequence[Example],
    tools: Sequence[Tool],
) -> dict[str, Any]:
    """Fill the fields of a `Selection` that hold the prompt and its tools."""
    copied = (tools or request.tools) and from_json(to_json(_tools(request, tools)))
    fields: dict[str, Any] = {"tools": copied or None}
    if any(example.context for example in [*pinned, *picked]):
        picked = [picked[place] for place in grouped(picked, request.context)]
        shown, context = without_repeats([*pinned, *picked], request.context)
        pinned, picked = shown[: len(pinned)], shown[len(pinned) :]
        request = request.model_copy(update={"context": context})
    if request.format == "text":
        asked = (request.query, request.choices, request.context, request.turns)
        return fields | {"prompt": template.prompt([*pinned, *picked], *asked)}
    layout = _layout(template, request, pinned, picked)
    if request.format == "anthropic":
        return fields | _anthropic(layout, request)
    rest = [*layout.pinned, *layout.picked, *layout.own, *layout.note]
    if request.format == "messages":
        return fields | {"messages": [*layout.system, *rest]}
    if uses_note(template, request.placement, conversation=bool(request.messages)):
        return fields | {"input": [*for_responses([*layout.system, *rest])]}
    instructions = "\n\n".join(map(text_of, layout.system)) or None
    return fields | {"instructions": instructions, "input": [*for_responses(rest)]}


def _layout(
    template: Template, request: Request, pinned: Sequence[Example], picked: Sequence[Example]
) -> _Layout:
    given, context = request.messages or [], request.context or ""
    system = list(takewhile(lambda turn: turn.get("role") in SYSTEM_ROLES, given))
    own, bare = given[len(system) :], bool(given or template.chat or template.tools)
    if not given:
        asked = template.turn(request.query, request.choices, bare=bare)
        own = [message("user", template.introduced(context) + asked, request.image)]
    if uses_note(template, request.placement, conversation=bool(given)):
        said = as_text(template.instruction and [t.get("content") for t in given])
        new = as_text([template.instruction])[2:-2] not in said
        before = [template.instruction * new, context * bool(given)]
        text = note(template, [*pinned, *picked], before)
        return _Layout(system, [], [], own, [message("user", text)] * bool(text))
    if given and context:
        opens = own[0].get("role") == "user"
        first = with_text(own[0], before=context) if opens else message("user", context)
        own = [first, *own[opens:]]
    shown = template.turns([*pinned, *picked], own, bare=bare)
    shown = shown if request.parallel_calls else [[*one_call_a_turn(turns)] for turns in shown]
    halves = shown[: len(pinned)], shown[len(pinned) :]
    opening, rest = ([turn for turns in half for turn in turns] for half in halves)
    return _Layout(template.instructed(system), opening, rest, own, [])


def _anthropic(layout: _Layout, request: Request) -> dict[str, Any]:
    cached = len(layout.pinned) if request.cache else 0
    shown = [*layout.pinned, *layout.picked]
    try:
        if request.messages and is_anthropic(layout.own):
            turns = [*for_anthropic(shown, cached)[1], *layout.own]
        else:
            turns = for_anthropic([*shown, *layout.own], cached)[1]
    except DataError as error:
        field = "messages" if request.messages else "image"
        raise RequestError(field, f"an image {error}") from None
    return {"system": system_of(layout.system), "messages": [*turns, *layout.note]}


def _tools(request: Request, tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """Write the tools in the request's format. The caller's own stay as they are, if they fit."""
    if request.format == "anthropic":
        written, mark = tools_for_anthropic(tools), "input_schema"
    elif request.format == "responses":
        written, mark = [*map(tool_for_responses, tools)], "parameters"
    else:
        written, mark = [*tools], "function"
    given = request.tools or []
    fitting = (tool for tool in given if isinstance(tool.get(mark), dict))
    own = {name: tool for tool in fitting for name in tool_names(as_tools([tool]))[:1]}
    kept = [own.get(name, tool) for name, tool in zip(tool_names(tools), written, strict=True)]
    return [*filter(is_built_in, given), *kept]
