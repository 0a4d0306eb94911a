"""One JSON object a line, on standard error."""

import logging
from collections.abc import Callable
from typing import Any

from pythonjsonlogger import json


class JsonFormatter(json.JsonFormatter):
    """Writes a log line as JSON, with whatever was passed as `extra={"fields": {...}}`."""

    def __init__(
        self,
        fmt: str | None = None,
        datefmt: str | None = None,
        style: str = "%",
        validate: bool = True,
        *,
        defaults: dict[str, Any] | None = None,
    ) -> None:
        names = {"levelname": "level", "exc_info": "exception"}
        super().__init__(
            fmt or ["levelname", "message"],
            datefmt,
            style,
            validate,
            defaults=defaults,
            rename_fields=names,
            timestamp="time",
        )

    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        fields = log_data.pop("fields", {})
        time = log_data["time"].isoformat(timespec="milliseconds")
        return {**log_data, "time": time, "level": log_data["level"].lower(), **fields}


def about(selector: str) -> Callable[..., None]:
    """Make a function that logs a level, a text and any fields, with this selector's name."""

    def say(level: int, text: str, *, exc_info: bool = False, **fields: object) -> None:
        extra = {"fields": {"selector": selector, **fields}}
        logging.getLogger("shotpick.service").log(level, "%s", text, exc_info=exc_info, extra=extra)

    return say


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    own = logging.getLogger("shotpick")
    own.handlers.clear()
    own.setLevel(level.upper())
