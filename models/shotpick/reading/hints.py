"""What a whole file says about how its examples should be read and shown."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from shotpick.conversations.sources import normalised
from shotpick.errors import DataError
from shotpick.privacy.examples import said_in_columns, speaker_of
from shotpick.privacy.harmless import Harmless
from shotpick.privacy.masking import said_in
from shotpick.privacy.stored import harmless_in
from shotpick.reading.columns import Columns
from shotpick.reading.frames import MemoryRows
from shotpick.reading.logs import find_log
from shotpick.reading.record import Record
from shotpick.reading.rows import RowFile
from shotpick.reading.spans import is_span
from shotpick.schema.origin import exported_template, is_masked_by_words, parse_origin
from shotpick.values import as_text
from shotpick.values.tools import Tool, ToolCall, as_tools, calls_of, infer_tools

_PLAIN_ROWS = 100  # A file that opens with this many rows that are no conversations is a table.


@dataclass(frozen=True)
class Hints:
    """What a file says about its examples as a whole, such as their tools."""

    chat: bool = False
    tools: tuple[Tool, ...] = ()
    template: dict[str, Any] | None = None
    """That of the server which exported it."""
    schemas: dict[str, Tool] = field(default_factory=dict)
    """The tools that a log declares, by name. Of several with one name, the commonest."""
    disputed: tuple[str, ...] = ()
    """The names that have several schemas."""
    harmless: Harmless | None = None
    """The words that masking keeps besides ordinary ones. None if nothing is to be masked."""
    columns: Columns = field(default_factory=Columns)
    """How the file was read."""
    called: frozenset[str] = frozenset()
    """The tools that a log calls, in runs that are taught or not."""
    unusable: dict[int, str] = field(default_factory=dict)
    """The cause for each conversation that cannot be understood, by its row's number."""


def find_hints(
    rows: RowFile | MemoryRows, naming: Callable[[Record | None], AbstractContextManager[None]]
) -> Hints:
    """Read a log once more, since any row may bring a tool or share a value."""
    declared: dict[str, dict[str, Tool]] = defaultdict(dict)
    uses: Counter[str] = Counter()
    calls: dict[str, ToolCall] = {}
    called: set[str] = set()
    columns, chat = rows.columns, False
    harmless = None if columns.keep_values else Harmless(columns.keep)
    unusable: dict[int, str] = {}
    plain = 0
    for record in rows:
        row = {} if record.problem else record.content
        with naming(record):
            if not chat and parse_origin(row):
                return _of_export(row, rows)
        if rows.columns.inputs or "selection_id" in row or (not chat and plain == _PLAIN_ROWS):
            break
        plain += not is_span(row)
        if (log := find_log(row)) is None:
            continue
        try:
            chat, tools, turns = True, as_tools(log.tools), normalised(log.messages)
            made = [call for turn in turns for call in calls_of(turn.get("tool_calls") or [])]
            as_tools([{"name": name} for name in {call["name"] for call in made} - called])
        except DataError as error:
            chat, unusable[record.number] = True, str(error)
            continue
        called.update(call["name"] for call in made)
        for tool in tools:
            shape = tool["function"]["name"] + as_text(tool["function"]["parameters"])
            if harmless and not uses[shape]:
                harmless.declare_schema(tool)
            declared[tool["function"]["name"]].setdefault(shape, tool)
            uses[shape] += 1
        if harmless:
            said = [*said_in(turns), said_in_columns(log.rest)]
            harmless.count(speaker_of(log.rest, turns), said)
        for call in made:
            types = [(k, type(v).__name__) for k, v in call["arguments"].items()]
            calls.setdefault(f"{call['name']}{types}", call)
    schemas = {name: own[max(own, key=uses.__getitem__)] for name, own in declared.items()}
    with naming(None):
        inferred = infer_tools(call for call in calls.values() if call["name"] not in schemas)
    served = sorted([*schemas.values(), *inferred], key=lambda tool: tool["function"]["name"])
    disputed = tuple(name for name, own in declared.items() if len(own) > 1)
    return Hints(
        chat,
        tuple(served) if calls else (),
        None,
        schemas,
        disputed,
        harmless,
        columns,
        frozenset(called),
        unusable,
    )


def _of_export(header: dict[str, Any], rows: RowFile | MemoryRows) -> Hints:
    """Read an export's first line. A log's rows are masked if an earlier rule masked them."""
    template, harmless = exported_template(header), None
    if template and template.get("chat") and template.get("values") != "kept":
        template |= {"values": "masked"}
        if not is_masked_by_words(header):
            stored = (record.content for record in rows if not record.problem)
            harmless = harmless_in(stored, template.get("tools", ()))
    return Hints(template=template, harmless=harmless, columns=rows.columns)
