"""Reads traces that have one span a row: OpenTelemetry's own JSON, and OpenInference's."""

from collections.abc import Iterator
from typing import Any

from shotpick.reading.record import Record
from shotpick.values.tools import parsed

_MARKS = {"span_id", "spanId", "trace_id", "traceId", "span_data", "run_type", "span_kind"}


def is_span(row: Any) -> bool:
    """Tell a row of a trace. Only those that record a call of the model teach anything."""
    return isinstance(row, dict) and (
        not _MARKS.isdisjoint(row)
        or {"attributes", "name"} <= row.keys()
        or row.get("object") == "trace"
    )


def spans_in(record: Record) -> Iterator[Record]:
    """Yield each span of a collector's batch, with plain attributes. Any other row stays."""
    row = record.content
    if record.problem or row.keys().isdisjoint(("resourceSpans", "attributes")):
        yield record
        return
    scopes = (
        one for batch in _objects(row, "resourceSpans") for one in _objects(batch, "scopeSpans")
    )
    for span in [span for scope in scopes for span in _objects(scope, "spans")] or [row]:
        yield record._replace(content=_plain(span))


def _objects(holder: dict[str, Any], name: str) -> list[dict[str, Any]]:
    found = holder.get(name)
    return [one for one in found if isinstance(one, dict)] if isinstance(found, list) else []


def _plain(span: dict[str, Any]) -> dict[str, Any]:
    pairs = [one for one in _objects(span, "attributes") if isinstance(one.get("value"), dict)]
    if pairs and not _MARKS.isdisjoint(span):
        values = {str(one.get("key")): next(iter(one["value"].values()), None) for one in pairs}
        span = span | {"attributes": values}
    attributes = span.get("attributes")
    if not (isinstance(attributes, dict) and "llm.input_messages.0.message.role" in attributes):
        return span
    rest = {name: value for name, value in attributes.items() if not name.startswith("llm.")}
    call = {
        "messages": [*map(_message, _numbered(attributes, "llm.input_messages."))],
        "output": [*map(_message, _numbered(attributes, "llm.output_messages."))],
        "tools": [
            parsed(one.get("tool.json_schema")) for one in _numbered(attributes, "llm.tools.")
        ],
    }
    return span | {"attributes": call | {k: v for k, v in rest.items() if not k.endswith(".value")}}


def _numbered(flat: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Gather `prefix0.a`, `prefix0.b` and `prefix1.a` into a list of objects."""
    items: dict[int, dict[str, Any]] = {}
    for name, value in flat.items():
        number, _, rest = name.removeprefix(prefix).partition(".")
        if name.startswith(prefix) and number.isdecimal():
            items.setdefault(int(number), {})[rest] = value
    return [items[number] for number in sorted(items)]


def _message(flat: dict[str, Any]) -> dict[str, Any]:
    parts = [
        {name.removeprefix("message_content."): value for name, value in part.items()}
        for part in _numbered(flat, "message.contents.")
    ]
    calls = [
        {name.rpartition(".")[2]: value for name, value in call.items()}
        for call in _numbered(flat, "message.tool_calls.")
    ]
    return {
        "role": flat.get("message.role"),
        "content": parts or flat.get("message.content", ""),
        "tool_calls": calls,
        "tool_call_id": flat.get("message.tool_call_id"),
    }
