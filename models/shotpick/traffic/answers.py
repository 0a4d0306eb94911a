"""Finds the label within an LLM's answer, and writes one in the caller's own schema."""

import json
from typing import Any

from shotpick.values import as_text
from shotpick.values.tools import parsed

_TYPES = {"string": str, "boolean": bool, "integer": int}


def as_value(answer: Any) -> Any:
    """Parse an answer that is a JSON object or list, so that its spacing does not count."""
    if not isinstance(answer, str):
        return answer
    return found if isinstance(found := parsed(answer), dict | list) else answer.strip()


def only_field(schema: Any) -> str | None:
    """Name the field of a schema that has just one."""
    match schema:
        case {"properties": dict(fields)} if len(fields) == 1:
            return str(next(iter(fields)))
    return None


def label_in(answer: Any, field: str | None) -> Any:
    """Take the label out of `{field: label}`. Any other answer is its own label."""
    value = as_value(answer)
    return value[field] if isinstance(value, dict) and [*value] == [field] else value


def same_label(one: Any, other: Any) -> bool:
    return bool(one == other and isinstance(one, bool) == isinstance(other, bool))


def written(label: Any, field: str | None) -> str:
    """Write a label as the LLM would have."""
    return as_text(label if field is None else {field: label})


def fits(label: Any, schema: dict[str, Any]) -> bool:
    """Tell whether `{field: label}` is all that a schema asks for. What is not known fits not."""
    if not (field := only_field(schema)):
        return False
    own = schema["properties"][field]
    if isinstance(own, dict) and str(own.get("$ref")).startswith("#/$defs/"):
        own = schema.get("$defs", {}).get(own["$ref"].removeprefix("#/$defs/"))
    match own:
        case {"enum": list(values)}:
            return json.dumps(label) in map(json.dumps, values)
        case {"type": str(kind), **rest}:
            return type(label) is _TYPES.get(kind) and rest.keys() <= {"title", "description"}
    return False
