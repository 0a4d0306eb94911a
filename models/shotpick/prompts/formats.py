"""Builds a request's finished prompt, in the format that it asks for."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json, to_json

from shotpick.conversations.anthropic import (
    for_anthropic,
    is_anthropic,
    system_of,
    tools_for_anthropic,
)
from shotpick.conversations.asking import task_of
from shotpick.conversations.episode import items_of
from shotpick.conversations.placing import Additions, can_be_followed, has_room_for_a_mark, placed
from shotpick.conversations.responses import for_responses, tool_for_responses
from shotpick.conversations.turns import Message, last_user_turn, text_of
from shotpick.conversations.writing import message, one_call_a_turn
from shotpick.errors import DataError, RequestError
from shotpick.prompts.blocks import block
from shotpick.prompts.contexts import grouped, without_repeats
from shotpick.prompts.template import Template
from shotpick.schema.examples import Example
from shotpick.schema.request import Format, Placement, Request
from shotpick.schema.selection import Demonstration, as_example
from shotpick.values import as_text
from shotpick.values.tools import Tool, as_tools, is_built_in, tool_names


def placement_of(template: Template, request: Request) -> Placement:
    """Tell where a request's examples go. Those of a log go inline by default."""
    from_a_log = template.is_agent or (template.chat and bool(request.messages))
    return request.placement or ("inline" if from_a_log and not template.images else "turns")


def additions(
    template: Template,
    request: Request,
    shown: Sequence[Demonstration],
    form: Format | None = None,
) -> Additions:
    """Work out what the demonstrations add to a request's conversation, in a provider's form."""
    given, placement, form = (
        _own(template, request),
        placement_of(template, request),
        form or request.format,
    )
    asks = [ask.place for ask in request.asks] or [last_user_turn(given) or 0]
    examples, context = without_repeats([*map(as_example, shown)], request.context)
    said = as_text([turn.get("content") for turn in given]) if template.instruction else ""
    instruction = "" if as_text([template.instruction])[2:-2] in said else template.instruction
    if placement == "note":
        note = block(template, examples, [instruction, context or ""])
        return Additions("", [], {}, note if can_be_followed(given) else "")
    by_turn: dict[int, list[Example]] = {}
    for one, example in zip(shown, examples, strict=True):
        by_turn.setdefault(asks[0] if one.turn is None else one.turn, []).append(example)
    turns: list[Message] = []
    if placement == "turns":
        pinned = sum(bool(one.pinned) for one in shown)
        turns = as_turns(template, request, by_turn.pop(asks[0], []), pinned, form)
    inline = {
        place: block(template, own, [instruction] if placement == "inline" and not number else [])
        for number, (place, own) in enumerate(by_turn.items())
    }
    if context:
        inline[asks[0]] = "\n\n".join(filter(None, [inline.get(asks[0]), context]))
    return Additions(instruction if placement == "turns" else "", turns, inline)


def formatted(
    template: Template, request: Request, shown: Sequence[Demonstration], text: str | None = None
) -> dict[str, Any]:
    """Fill the fields of a `Selection` that hold the prompt. `text` is `shown`, if written yet."""
    if request.format == "text" and text is not None:
        asked = request.query, request.choices, request.context, request.messages and request.turns
        return {"prompt": template.around(text, *asked)}
    if request.format == "text":
        return {"prompt": _prompt(template, request, [*map(as_example, shown)])}
    given = _own(template, request)
    if request.format == "anthropic":
        return _anthropic(template, request, shown, given)
    system, rest = placed(given, additions(template, request, shown))
    if request.format == "messages":
        return {"messages": [*system, *rest]}
    if placement_of(template, request) != "turns":
        return {"input": [*for_responses([*system, *rest])]}
    return {
        "instructions": "\n\n".join(map(text_of, system)) or None,
        "input": [*for_responses(rest)],
    }


def formatted_for(
    template: Template, request: Request, examples: Sequence[Example]
) -> dict[str, Any]:
    """Fill the prompt's fields with examples that no selector placed, as training has them.

    Episodes go into the turn that asks for the task, and an agent's single steps into a note.
    """
    if any(example.context for example in examples):
        examples = [examples[place] for place in grouped(examples, request.context)]
    episodes, turn = any(items_of(example.output) for example in examples), None
    if placement_of(template, request) == "inline" and request.asks:
        turn = ((episodes and task_of(request.asks)) or request.asks[-1]).place
    if (
        examples
        and template.is_agent
        and not (episodes or request.placement == "turns" or template.images)
    ):
        request = request.model_copy(update={"placement": "note"})
    shown = [Demonstration.model_construct(**vars(one), score=0, turn=turn) for one in examples]
    return formatted(template, request, shown)


def _own(template: Template, request: Request) -> list[Message]:
    """Return the caller's messages. A plain query becomes one."""
    if request.messages:
        return request.messages
    asked = template.turn(
        request.query, request.choices, bare=template.chat or bool(template.tools)
    )
    return [message("user", asked, request.image)]


def as_turns(
    template: Template, request: Request, examples: Sequence[Example], pinned: int, form: Format
) -> list[Message]:
    """Write examples as chat turns in a provider's form. The first `pinned` may be cached."""
    given = request.messages or []
    written = template.turns(examples, given, bare=bool(given or template.chat or template.tools))
    if not request.parallel_calls:
        written = [[*one_call_a_turn(turns)] for turns in written]
    turns = [turn for own in written for turn in own]
    if form == "anthropic":
        marked = request.cache and has_room_for_a_mark(request.tools, given)
        return for_anthropic(turns, sum(map(len, written[:pinned])) if marked else 0)[1]
    return [*for_responses(turns)] if form == "responses" else turns


def _prompt(template: Template, request: Request, examples: Sequence[Example]) -> str:
    examples, context = without_repeats(examples, request.context)
    if any(items_of(example.output) for example in examples):
        examples, context = (
            [],
            template.separator.join(filter(None, [block(template, examples), context])),
        )
    return template.prompt(examples, request.query, request.choices, context, request.turns)


def _anthropic(
    template: Template, request: Request, shown: Sequence[Demonstration], given: list[Message]
) -> dict[str, Any]:
    try:
        added = additions(template, request, shown)
        system, rest = placed(given, added._replace(turns=[], note=""))
        own = rest if request.messages and is_anthropic(rest) else for_anthropic(rest)[1]
    except DataError as error:
        raise RequestError(
            "messages" if request.messages else "image", f"an image {error}"
        ) from None
    note = [message("user", added.note)] if added.note else []
    return {"system": system_of(system), "messages": [*added.turns, *own, *note]}


def tools_for(request: Request, tools: Sequence[Tool]) -> list[dict[str, Any]] | None:
    """Copy the tools that a request gets, in its format."""
    return ((tools or request.tools) and from_json(to_json(_tools(request, tools)))) or None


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
