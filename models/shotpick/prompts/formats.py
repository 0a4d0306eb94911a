"""A request's finished prompt, in the format that it asks for."""

import copy
from typing import Any

from shotpick.errors import DataError, RequestError
from shotpick.prompts.anthropic import for_anthropic, tools_for_anthropic
from shotpick.prompts.template import Template
from shotpick.schema.examples import Example
from shotpick.schema.request import Request


def formatted(
    template: Template, request: Request, pinned: list[Example], picked: list[Example]
) -> dict[str, Any]:
    """The fields of a `Selection` that hold it."""
    shown, asked = [*pinned, *picked], (request.query, request.choices, request.context)
    tools = copy.deepcopy(list(template.tools)) if template.tools else None
    if request.format == "text":
        return {"prompt": template.prompt(shown, *asked, request.messages), "tools": tools}
    turns = template.messages(shown, *asked, request.image, request.messages)
    if request.format == "messages":
        return {"messages": turns, "tools": tools}
    cached = 0
    if request.cache and pinned:  # All that stands before the first picked example.
        cached = len(turns) - template.turn_count(picked, request.context, request.messages)
    try:
        system, turns = for_anthropic(turns, cached)
    except DataError as error:
        raise RequestError(
            "messages" if request.messages else "image", f"an image {error}"
        ) from None
    return {"system": system, "messages": turns, "tools": tools and tools_for_anthropic(tools)}
