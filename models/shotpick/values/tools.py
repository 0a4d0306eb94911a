"""Tools, and outputs that call them: `{"name", "arguments"}`, or a list of those."""

import json
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

from shotpick.errors import DataError
from shotpick.values import PLACEHOLDER, check_json, without_nulls

Tool = dict[str, Any]
"""An OpenAI function schema: `{"type": "function", "function": {"name", "parameters"}}`."""
ToolCall = dict[str, Any]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")
_JSON_TYPES = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def parsed(value: Any) -> Any:
    """Parse a text that spells valid JSON. Return any other value as it is."""
    try:
        return check_json(json.loads(value)) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def calls_of(output: Any) -> list[ToolCall]:
    """List the calls that an output makes, with their arguments as objects. Text makes none."""
    output, calls = parsed(output), []
    for item in output if isinstance(output, list) else [output]:
        if isinstance(item, dict) and isinstance(item.get("function"), dict):
            item = item["function"]
        if not (isinstance(item, dict) and isinstance(item.get("name"), str)):
            return []
        arguments = parsed(item.get("arguments", item.get("parameters")) or {})
        if not isinstance(arguments, dict) or item.keys() - {
            "name",
            "arguments",
            "parameters",
            "id",
        }:
            return []
        calls.append({"name": item["name"], "arguments": arguments})
    return calls


def has_broken_call(output: Any, names: Container[str]) -> bool:
    """Tell whether an output calls one of these tools with arguments that are no JSON object."""
    for item in output if isinstance(output, list) else [output]:
        match item:
            case {"function": {"name": str(name), "arguments": _}} | {
                "name": str(name),
                "arguments": _,
            } if name in names and not calls_of(item):
                return True
    return False


def tagged_calls(text: str) -> tuple[str, list[str]]:
    """Split a text into what stands outside `<tool_call>` tags, and what stands in each."""
    first, *opened = text.split("<tool_call>")
    outside, inside = [first], []
    for piece in opened:
        call, closed, rest = piece.partition("</tool_call>")
        inside += [call] * bool(closed)
        outside.append(rest if closed else f"<tool_call>{piece}")
    return "".join(outside).strip(), inside


def fits(call: ToolCall, tool: Tool) -> bool:
    """Tell whether a call has the arguments that a schema requires, and none that it lacks."""
    schema, given = tool["function"]["parameters"], call["arguments"]
    required, known = schema.get("required"), schema.get("properties")
    if isinstance(required, list) and any(str(name) not in given for name in required):
        return False
    if not (known and isinstance(known, dict)):
        return True
    return all(
        _allowed(value, known[name]) if name in known else schema.get("additionalProperties")
        for name, value in given.items()
        if value is not None
    )


def _allowed(value: Any, schema: Any) -> bool:
    if isinstance(value, str) and PLACEHOLDER.fullmatch(value):  # It may stand for a number.
        return True
    match schema:
        case {"enum": list(values)} if not isinstance(value, list):
            return value in values
        case {"type": "integer"}:
            return type(value) is int or (type(value) is float and value.is_integer())
        case {"type": str(kind)} if kind in _JSON_TYPES.values():
            return _JSON_TYPES.get(type(value)) == kind
    return True


def called_names(output: Any) -> tuple[str, ...]:
    """Name the tools that an output calls, sorted. This is its action; a reply's is empty."""
    return tuple(sorted({call["name"] for call in calls_of(output)}))


def as_output(calls: list[ToolCall]) -> ToolCall | list[ToolCall]:
    return calls[0] if len(calls) == 1 else calls


def is_built_in(schema: Any) -> bool:
    """Tell a tool that is no function with a JSON schema, such as a provider's web search."""
    match schema:
        case {"input_schema": dict()} | {"parameters": dict()} | {"function": dict()}:
            return False
        case {"type": str(kind)}:
            return kind != "function"
        case {"name": _} | {"toolSpec": _}:
            return False
    return isinstance(schema, dict) and any(isinstance(value, dict) for value in schema.values())


def _functions(schemas: Iterable[Any]) -> Iterator[Any]:
    """Take each function out of its provider's wrapping."""
    for schema in map(without_nulls, schemas):
        match schema:
            case {"functionDeclarations": list(many)} | {"function_declarations": list(many)}:
                yield from many
            case {"type": "namespace", "tools": list(many)}:
                yield from _functions(many)
            case {"toolSpec": {"inputSchema": {"json": parameters}} as function}:
                yield {**function, "parameters": parameters}
            case {"function": function}:
                yield function
            case _ if not is_built_in(schema):
                yield schema


def as_tools(schemas: Any, *, strict: bool = True) -> tuple[Tool, ...]:
    """Convert any provider's tools, without the built-in ones. The first of a name counts.

    Unless `strict`, a tool with a name that providers refuse is passed over.
    """
    if not isinstance(schemas := parsed(schemas), list | tuple):
        raise DataError('tools must be a list, such as [{"type": "function", "function": {...}}]')
    tools: dict[str, Tool] = {}
    for number, function in enumerate(_functions(schemas), 1):
        name = function.get("name") if isinstance(function, dict) else None
        if not (function and isinstance(name, str) and _NAME.fullmatch(name)):
            if not strict:
                continue
            raise DataError(
                f"tool {number} has the name {name!r}; use 1 to 128 letters, digits, _ or -"
            )
        given: Any = next(filter(None, map(function.get, _SCHEMA_KEYS)), {"properties": {}})
        if not isinstance(given, dict):
            raise DataError(f"the parameters of the tool {name} must be a JSON Schema object")
        kept = {
            key: function[key] for key in ("name", "description", "strict") if function.get(key)
        }
        function = kept | {"parameters": {"type": "object", **given}}
        try:
            tools.setdefault(name, check_json({"type": "function", "function": function}))
        except ValueError as error:
            raise DataError(f"the tool {name} {error}") from None
    return tuple(tools.values())


def tool_names(tools: Iterable[Tool]) -> list[str]:
    return [tool["function"]["name"] for tool in tools]


def infer_tools(calls: Iterable[ToolCall]) -> tuple[Tool, ...]:
    """Make schemas for a log that has none, from the arguments that each tool was called with."""
    seen: dict[str, dict[str, set[str]]] = {}
    for call in calls:
        types = seen.setdefault(call["name"], {})
        for name, value in call["arguments"].items():
            types.setdefault(name, set()).add(_JSON_TYPES.get(type(value), "null"))

    def schema(types: set[str]) -> dict[str, Any]:
        items: dict[str, Any] = {"items": {}} if "array" in types else {}
        return {"type": sorted(types) if len(types) > 1 else min(types), **items}

    return as_tools(
        [
            {"name": name, "parameters": {"properties": {k: schema(t) for k, t in types.items()}}}
            for name, types in seen.items()
        ]
    )
