"""Metrics for JSON and for tool calls."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from shotpick import Example
from shotpick.schema.tools import ToolCall, calls_of


def first_json(text: str) -> list[Any]:
    """The JSON value in `text`, in a list that is empty if there is none."""
    opening = re.search(r"[\[{]", text)
    try:
        if opening is None:
            return [json.loads(text)]
        return [json.JSONDecoder().raw_decode(text, opening.start())[0]]
    except (ValueError, RecursionError):
        return []


def wanted_json(example: Example) -> list[Any]:
    return first_json(example.output) if isinstance(example.output, str) else [example.output]


def _leaves(value: Any, path: str = "", *, ordered: bool) -> Iterator[tuple[str, str]]:
    """Each plain value with its place. 1 and 1.0 are equal, and true is neither."""
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            step = json.dumps(key) if ordered or isinstance(value, dict) else "*"
            yield from _leaves(item, f"{path}/{step}", ordered=ordered)
    else:
        yield (
            path,
            json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value),
        )


def f1(given: Counter[Any], wanted: Counter[Any]) -> float:
    total = given.total() + wanted.total()
    return 2 * (given & wanted).total() / total if total else 1.0


def json_f1(answer: str, example: Example) -> float:
    """Over the plain values, each with its keys. The order of a list does not count."""
    given, wanted = first_json(answer), wanted_json(example) or [example.output]
    if not given:
        return 0.0
    return f1(*(Counter(_leaves(side[0], ordered=False)) for side in (given, wanted)))


def calls_in(answer: str) -> list[ToolCall]:
    tagged = re.findall(r"(?s)<tool_call>(.*?)</tool_call>", answer)
    return [
        call
        for part in tagged or [answer]
        for found in first_json(part)
        for call in calls_of(found)
    ]


def _facts(call: ToolCall) -> list[tuple[str, str]]:
    return sorted(_leaves(call["arguments"], call["name"], ordered=True))


def tool_call(answer: str, example: Example) -> float:
    """The same calls, with keys and calls in any order. Where text is wanted, no call is right."""
    given, wanted = (
        sorted(map(_facts, calls)) for calls in (calls_in(answer), calls_of(example.output))
    )
    return float(given == wanted)


def tool_call_credit(answer: str, example: Example) -> float:
    """A third each for the names, for the arguments, and for being wholly right."""
    sides = calls_in(answer), calls_of(example.output)
    names = f1(*(Counter(call["name"] for call in calls) for calls in sides))
    arguments = f1(*(Counter(fact for call in calls for fact in _facts(call)) for calls in sides))
    return (names + arguments + tool_call(answer, example)) / 3
