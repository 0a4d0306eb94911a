"""Metrics for JSON and for tool calls."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from shotpick import Example
from shotpick.values.tools import Tool, ToolCall, calls_of, tagged_calls
from shotpick_training.llm.replies import label_form

_MOST_BRACKETS = 1000


def json_values(text: str) -> Iterator[Any]:
    """Yield the objects and lists in a text. Brackets that open no JSON are passed over."""
    done = 0
    for opening in islice(re.finditer(r"[\[{]", text), _MOST_BRACKETS):
        if opening.start() >= done:
            try:
                value, done = json.JSONDecoder().raw_decode(text, opening.start())
                yield value
            except json.JSONDecodeError as error:
                done = error.pos  # A part of a broken value is no answer.
            except (ValueError, RecursionError):
                return


def first_json(text: str, like: Sequence[Any] = ()) -> list[Any]:
    """Find the JSON value in `text`, as a list that is empty if there is none.

    Of several, the first of the kind that `like` holds wins, so "[1]" in a sentence does not.
    """
    try:
        return [json.loads(text)]
    except (ValueError, RecursionError):
        found = [*json_values(text)]
        return ([one for one in found if _kind(one) in map(_kind, like)] or found)[:1]


def _kind(value: Any) -> list[type]:
    """Name a value's type, and for a list that of its first item too."""
    return [list, *map(type, value[:1])] if isinstance(value, list) else [type(value)]


def wanted_json(example: Example) -> list[Any]:
    return first_json(example.output) if isinstance(example.output, str) else [example.output]


def _leaves(value: Any, path: str = "", *, ordered: bool) -> Iterator[tuple[str, str]]:
    """Yield each plain value with its place. 1 and 1.0 are equal, and true is neither.

    Where a list's order does not count, each of its items is one value, right or wrong as a whole.
    """
    if isinstance(value, list) and value and not ordered:
        for item in value:
            yield f"{path}/*", str(sorted(_leaves(item, ordered=isinstance(item, list))))
    elif isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{path}/{json.dumps(key)}", ordered=ordered)
    else:
        whole = isinstance(value, float) and value.is_integer()
        yield path, json.dumps(int(value) if whole else value)


def f1(given: Counter[Any], wanted: Counter[Any]) -> float:
    total = given.total() + wanted.total()
    return 2 * (given & wanted).total() / total if total else 1.0


def json_f1(answer: str, example: Example) -> float:
    """Score the share of values that are right. The order of a list does not count."""
    wanted = wanted_json(example) or [example.output]
    if not (given := first_json(answer, wanted)):
        return 0.0
    return f1(*(Counter(_leaves(side[0], ordered=False)) for side in (given, wanted)))


def same_items(answer: str, example: Example) -> float:
    """Compare several labels in any order, given as a JSON list or with commas between them."""

    def labels(value: Any) -> set[str]:
        found = (
            (first_json(value, wanted_json(example)) or [value])[0]
            if isinstance(value, str)
            else value
        )
        items = (
            found if isinstance(found, list) else re.split(r"[,;|\n]", str(value).split("\n\n")[0])
        )
        return {label_form(str(item).strip().removeprefix("- ")) for item in items} - {""}

    return float(labels(answer) == labels(example.output))


def calls_in(answer: str) -> list[ToolCall]:
    """Find the calls in a reply: in `<tool_call>` tags, or else anywhere as JSON."""
    parts = tagged_calls(answer)[1] or [answer]
    return [call for part in parts for found in json_values(part) for call in calls_of(found)]


def _facts(call: ToolCall, tools: Sequence[Tool]) -> list[tuple[str, str]]:
    """List a call's arguments, without those that only spell out their default."""
    functions = (tool["function"] for tool in tools if tool["function"]["name"] == call["name"])
    schema: Any = next((function["parameters"] for function in functions), {})
    return sorted(_leaves(_without_defaults(call["arguments"], schema), call["name"], ordered=True))


def _without_defaults(value: Any, schema: Any) -> Any:
    match value, schema:
        case dict(), {"properties": dict(fields)}:
            return {
                name: _without_defaults(item, fields.get(name))
                for name, item in value.items()
                if not _is_default(item, fields.get(name))
            }
        case list(), {"items": items}:
            return [_without_defaults(item, items) for item in value]
    return value


def _is_default(value: Any, schema: Any) -> bool:
    """Tell whether an argument has its default. Null counts too, since strict mode writes it."""
    default = schema.get("default") if isinstance(schema, dict) else None
    return value is None or (
        value == default and isinstance(value, bool) == isinstance(default, bool)
    )


def same_calls(tools: Sequence[Tool], answer: str, example: Example) -> float:
    """Tell whether a reply makes the right calls, with keys and calls in any order."""
    tools, sides = [*(example.tools or ()), *tools], (calls_in(answer), calls_of(example.output))
    given, wanted = (sorted(_facts(call, tools) for call in calls) for calls in sides)
    return float(given == wanted)


def shared_facts(tools: Sequence[Tool], answer: str, example: Example) -> tuple[float, float]:
    """Score the share of the names, and of the arguments, that are right."""
    tools, sides = [*(example.tools or ()), *tools], (calls_in(answer), calls_of(example.output))
    names = f1(*(Counter(call["name"] for call in calls) for calls in sides))
    facts = (Counter(fact for call in calls for fact in _facts(call, tools)) for calls in sides)
    return names, f1(*facts)
