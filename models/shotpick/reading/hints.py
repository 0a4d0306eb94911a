"""What a whole file says about how its examples should be read and shown."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from shotpick.privacy.values import ValueCounts
from shotpick.reading.frames import MemoryRows
from shotpick.reading.logs import find_log
from shotpick.reading.record import Record
from shotpick.reading.rows import RowFile
from shotpick.schema.origin import exported_template, parse_origin
from shotpick.schema.sources import normalised
from shotpick.schema.tools import Tool, ToolCall, as_tools, calls_of, infer_tools
from shotpick.schema.values import as_text

_PLAIN_ROWS = 100  # A file that opens with this many rows that are no conversations is a table.


@dataclass(frozen=True)
class Hints:
    chat: bool = False
    tools: tuple[Tool, ...] = ()
    template: dict[str, Any] | None = None
    """That of the server which exported it."""
    schemas: dict[str, Tool] = field(default_factory=dict)
    """The tools that a log declares, by name. Of several with one name, the commonest."""
    disputed: tuple[str, ...] = ()
    """The names that have several schemas."""
    values: ValueCounts | None = None
    """How common each value of a log is. None if its values are kept as they are."""


def find_hints(
    rows: RowFile | MemoryRows, naming: Callable[[Record | None], AbstractContextManager[None]]
) -> Hints:
    """Read a log once more, since any row may bring a tool or share a value."""
    declared: dict[str, dict[str, Tool]] = defaultdict(dict)
    uses: Counter[str] = Counter()
    calls: dict[str, ToolCall] = {}
    chat, values = False, None if rows.columns.keep_values else ValueCounts()
    for number, record in enumerate(rows):
        row = {} if record.problem else record.content
        with naming(record):
            if not chat and parse_origin(row):
                return Hints(template=exported_template(row))
            if rows.columns.inputs or (not chat and number == _PLAIN_ROWS):
                break
            if (log := find_log(row)) is None:
                continue
            chat, tools, turns = True, as_tools(log.tools), normalised(log.messages)
        for tool in tools:
            shape = tool["function"]["name"] + as_text(tool["function"]["parameters"])
            declared[tool["function"]["name"]].setdefault(shape, tool)
            uses[shape] += 1
        if values:
            values.add(turns, tools)
        for call in (call for turn in turns for call in calls_of(turn.get("tool_calls") or [])):
            types = [(k, type(v).__name__) for k, v in call["arguments"].items()]
            calls.setdefault(f"{call['name']}{types}", call)
    schemas = {name: own[max(own, key=uses.__getitem__)] for name, own in declared.items()}
    with naming(None):
        inferred = infer_tools(call for call in calls.values() if call["name"] not in schemas)
    served = sorted([*schemas.values(), *inferred], key=lambda tool: tool["function"]["name"])
    disputed = tuple(name for name, own in declared.items() if len(own) > 1)
    return Hints(chat, tuple(served) if calls else (), None, schemas, disputed, values)
