"""Makes a `/select` request from a provider's request and its `X-Shotpick-*` headers."""

import json
from collections.abc import Sequence
from typing import Any

from shotpick import RequestError
from shotpick.limits import MAX_TOOLS
from shotpick.schema.conversation import Message
from shotpick_service.gateway.apis import Api, Body
from shotpick_service.web.schemas import SelectRequest

PREFIX = b"x-shotpick-"
Headers = Sequence[tuple[bytes, bytes]]

_TEXTS = ("key", "selector", "namespace", "unit", "version", "placement")
_JSON = (
    *("select", "record", "max_shots", "min_shots", "max_demo_tokens", "max_per_output"),
    *("max_distance", "max_tools", "min_revision", "filter", "prefer", "exclude_ids", "cache"),
)


def options_in(headers: Headers) -> dict[str, Any]:
    """Read the options, by their names in `/select`. The key is not among them."""
    options = {}
    for header, value in headers:
        if header.startswith(PREFIX):
            name = header.removeprefix(PREFIX).decode("latin-1").replace("-", "_")
            if name not in (*_TEXTS, *_JSON):
                raise RequestError(name[:40], "is not an option of the gateway")
            try:
                options[name] = value.decode() if name in _TEXTS else json.loads(value)
            except ValueError:
                raise RequestError(name, "must be written as JSON") from None
    options.pop("key", None)
    return options


def select_request(
    api: Api, body: Body, messages: list[Message], options: dict[str, Any]
) -> SelectRequest:
    """Ask about the conversation, with only the caller's own tools to demonstrate."""
    fields = {
        "messages": [*api.opening(body), *messages],
        "format": api.format,
        "tools": body.get("tools") or [],
        "max_tools": MAX_TOOLS,
        "parallel_calls": body.get("parallel_tool_calls") is not False,
    }
    return SelectRequest.model_validate(fields | options)


def is_continued(body: Body) -> bool:
    """Tell whether the provider holds the earlier part of the conversation."""
    return bool(body.get("previous_response_id") or body.get("conversation"))
