"""Makes from a labelled row the request that an application would send for it."""

from typing import Any

from shotpick import Example, Request, Template
from shotpick.errors import DataError, RequestError
from shotpick.schema.request import make_request
from shotpick.values import as_text
from shotpick.values.tools import parsed

_ROW_OPTIONS = (
    "filter",
    "prefer",
    "exclude_ids",
    "max_demo_tokens",
    "max_per_output",
    "max_distance",
    "max_tools",
    "placement",
)


def row_options(row: Example) -> dict[str, Any]:
    """Read the options of `/select` that a test row has columns for, and check them."""
    given = {name: parsed(row.metadata[name]) for name in _ROW_OPTIONS if row.metadata.get(name)}
    given |= {"tools": row.tools} if row.tools else {}
    try:
        make_request("?", given) if given else None
    except RequestError as error:
        raise DataError(f"example {row.id!r} has an option that is not valid: {error}") from None
    return given


def request_for(row: Example, template: Template, **options: Any) -> Request:
    """Ask a row's question. A row from a log is sent as a conversation, after its system prompt."""
    system, context = (row.metadata.get(name) for name in ("system", "context"))
    messages = row.conversation
    if template.chat and not (row.image or row.choices) and isinstance(row.input, str):
        opening = [{"role": "system", "content": as_text(system)}] * bool(system)
        messages = [*opening, *row.turns]
    context = row.context or (context if isinstance(context, str) else None)
    request = Request.about(row, context=context, **options)
    return request.model_copy(update={"messages": messages})
