"""What a file says about how its examples should be shown."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from shotpick.reading.frames import MemoryRows
from shotpick.reading.logs import normalised, take_log
from shotpick.reading.record import Record
from shotpick.reading.rows import RowFile
from shotpick.schema.origin import exported_template
from shotpick.schema.tools import Tool, ToolCall, as_tools, calls_of, infer_tools, tool_names


@dataclass(frozen=True)
class Hints:
    chat: bool = False
    tools: tuple[Tool, ...] = ()
    template: dict[str, Any] | None = None
    """That of the server which exported it."""


def find_hints(
    rows: RowFile | MemoryRows, naming: Callable[[Record | None], AbstractContextManager[None]]
) -> Hints:
    """A chat log is read once more for them, since any row may bring a tool."""
    schemas: dict[str, Tool] = {}
    calls: dict[str, ToolCall] = {}
    chat = False
    for record in rows:
        row = {} if record.problem else dict(record.content)
        if not chat and (template := exported_template(row)):
            return Hints(template=template)
        if rows.columns.inputs or (log := take_log(row)) is None:
            if chat:
                continue
            break
        chat = True
        with naming(record):
            given = as_tools(row.get("tools") or row.get("functions") or [])
            schemas = dict(zip(tool_names(given), given, strict=True)) | schemas
            for turn in normalised(log):
                for call in calls_of(turn.get("tool_calls") or []):
                    types = [(k, type(v).__name__) for k, v in call["arguments"].items()]
                    calls.setdefault(f"{call['name']}{types}", call)
    with naming(None):
        inferred = infer_tools(call for call in calls.values() if call["name"] not in schemas)
    tools = sorted([*schemas.values(), *inferred], key=lambda tool: tool["function"]["name"])
    return Hints(chat, tuple(tools) if calls else ())
