"""Reads the `X-Shotpick-*` headers, and makes the gateway's request for a selection."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from shotpick import RequestError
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
    if options.get("placement") == "note":  # It would have to be sent again at every later step.
        options["placement"] = "inline"
    return options


class GatewayRequest(SelectRequest):
    """A request whose examples the gateway itself adds to its caller's body."""

    settled: dict[int, list[str]] = {}  # noqa: RUF012
    unnamed: bool = False
    """The call does not name the selector, so it gets examples only if it resembles the pool."""

    def settled_turns(self) -> Mapping[int, Sequence[str]]:
        return self.settled

    def must_resemble(self) -> bool:
        return self.unnamed

    def needs_prompt(self) -> bool:
        return False
