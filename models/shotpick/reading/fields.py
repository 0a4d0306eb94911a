"""From one row's columns to the fields of an example."""

import math
from typing import Any

from shotpick.errors import DataError
from shotpick.reading import cells
from shotpick.reading.choices import Options, take_options
from shotpick.reading.columns import Columns, named
from shotpick.schema.examples import ACCEPTED
from shotpick.values import as_text
from shotpick.values.tools import Tool, as_tools, parsed

UNLABELLED = object()
"""The output of a row that has none."""


def fields_of(
    row: dict[str, Any], columns: Columns, *, is_table: bool
) -> tuple[dict[str, Any], Options | None]:
    """Return an example's fields, and its options if it has any.

    Every other column becomes metadata.
    """
    row = {name: None if _is_nan(v) and name != "output" else v for name, v in row.items()}
    column = columns.context_column(row)
    context, names = column and row.pop(column), [*row]
    fields = {"input": columns.input_of(row)}
    if not cells.is_empty(context):
        fields["context"] = as_text(context)
    outputs = columns.output_columns(names)
    if taken := [name for name in outputs if name not in row]:
        raise DataError(f'"{taken[0]}" cannot be both the input and the output')
    given = {name: row.pop(name) for name in outputs}
    fields["output"] = _output(given, is_table, named=bool(columns.output))
    if accepted := _accepted(given, named=bool(columns.output)):
        fields["output"], row[ACCEPTED] = accepted[0], accepted
    if tools := _tools(row.get("tools")):
        fields["tools"] = tools
        del row["tools"]
    if is_table:
        row = {name: value for name, value in row.items() if not cells.is_empty(value)}
    for name in ("id", "image"):
        if column := named(row, name):
            fields[name] = row.pop(column)
    for name in ("history", "steps"):
        if turns := _turns(parsed(row.get(name))):
            fields[name] = turns
            del row[name]
    if options := take_options(row, is_table=is_table):
        fields["choices"] = list(options.values())
    return {**fields, "metadata": cells.metadata(row)}, options


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _accepted(values: dict[str, Any], *, named: bool) -> list[str]:
    """List the answers of which any one is right, as question-answering sets give them."""
    name, value = next(iter(values.items()))
    if named or name.strip().casefold() not in ("answer", "answers"):
        return []
    match parsed(value):
        case {"text": list(texts), "answer_start": _} if len({*map(str, texts)}) < 2:
            return []
        case {"text": list(texts), "answer_start": _} | list(texts):
            return [*dict.fromkeys(texts)] if all(isinstance(t, str) for t in texts) else []
    return []


def _tools(value: Any) -> list[Tool]:
    """Read a row's own function schemas. Any other column of that name is metadata."""
    try:
        return [*as_tools(value)] if value else []
    except DataError:
        return []


def _output(values: dict[str, Any], is_table: bool, *, named: bool) -> Any:
    """Read the answer. Null is a real one only in a JSON field `output` that was named."""
    if len(values) > 1:
        return UNLABELLED if cells.is_empty(values) else values
    ((name, value),) = values.items()
    match value:
        case {"text": list(spans), "answer_start": _}:  # Extracted answers, as SQuAD has them.
            return spans[0] if spans else UNLABELLED
        case None if name != "output" or is_table or not named:
            return UNLABELLED
        case str() if is_table and not value.strip():
            return UNLABELLED
        case str() if name.casefold() == "completion" and value[1:2].strip():
            return value.removeprefix(" ")  # Fine-tuning files put the gap before the answer here.
    return value


def _turns(value: Any) -> list[Any] | None:
    """Read a column as chat messages, also from Alpaca's pairs of a question and its answer."""
    if not (isinstance(value, list) and value):
        return None
    if all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        roles = ("user", "assistant")
        return [
            {"role": r, "content": t} for pair in value for r, t in zip(roles, pair, strict=True)
        ]
    return value if all(isinstance(turn, dict) and "role" in turn for turn in value) else None
