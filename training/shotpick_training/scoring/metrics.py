"""How a generated answer is compared with the right one."""

import importlib
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shotpick import Example
from shotpick.schema.values import as_number, as_text
from shotpick_training.errors import TrainingError

Compare = Callable[[str, Example], float]

# A word, or one character of a script that is written without spaces.
WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|\w+")
_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d*\.?\d+)(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Metric:
    name: str
    compare: Compare

    @property
    def lower_is_better(self) -> bool:
        return self.name == "mae"


def label_form(text: str) -> str:
    """A label without the case, quotes, emphasis and full stop that chat models add."""
    return text.strip().strip("\"'`*. ").casefold() or text.strip()


def accuracy(answer: str, example: Example) -> float:
    return float(label_form(answer) == label_form(as_text(example.output)))


def exact_match(answer: str, example: Example) -> float:
    return float(answer.strip() == as_text(example.output).strip())


def token_f1(answer: str, example: Example) -> float:
    given, wanted = (Counter(WORD.findall(t.casefold())) for t in (answer, as_text(example.output)))
    total = given.total() + wanted.total()
    return 2 * (given & wanted).total() / total if total else exact_match(answer, example)


def json_equal(answer: str, example: Example) -> float:
    """Key order, spacing, code fences and words around the value do not count."""
    wanted = _first_json(example.output) if isinstance(example.output, str) else [example.output]
    given = _first_json(answer)
    return float(_same(given, wanted)) if wanted else exact_match(answer, example)


def _first_json(text: str) -> list[Any]:
    """The JSON value in `text`, in a list that is empty if there is none."""
    opening = re.search(r"[\[{]", text)
    try:
        if opening is None:
            return [json.loads(text)]
        return [json.JSONDecoder().raw_decode(text, opening.start())[0]]
    except (ValueError, RecursionError):
        return []


def _same(a: Any, b: Any) -> bool:
    """Python's equality, except that true is not 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def first_number(text: str) -> float | None:
    match = _NUMBER.search(text)
    return as_number(match[0].replace(",", "")) if match else None


def _absolute_error(low: float, high: float) -> Compare:
    def compare(answer: str, example: Example) -> float:
        """Answers are clipped to the pool's range; one with no number errs the most it could."""
        wanted, given = as_number(example.output), first_number(answer)
        if wanted is None:
            raise TrainingError(f"mae needs numbers, but example {example.id!r} has none")
        if given is None:
            return max(abs(wanted - low), abs(wanted - high))
        return abs(wanted - min(max(given, min(low, wanted)), max(high, wanted)))

    return compare


def _users_function(name: str) -> Compare:
    module, _, attribute = name.rpartition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        function = getattr(importlib.import_module(module.removesuffix(".py")), attribute)
    except Exception as error:  # Importing runs the user's code.
        raise TrainingError(f"cannot load the metric {name}: {error!r}") from None

    def compare(answer: str, example: Example) -> float:
        try:
            value = float(function(answer, example))
        except Exception as error:
            raise TrainingError(
                f"the metric {name} failed on example {example.id!r} with the answer {answer!r}: "
                f"{error!r}. It is called as {attribute}(answer, example) and returns 0 to 1"
            ) from None
        if math.isnan(value) or not 0 <= value <= 1:
            raise TrainingError(f"the metric {name} returned {value}; it must return 0 to 1")
        return value

    return compare


def find_metric(name: str, low: float = 0, high: float = 1) -> Metric:
    """A built-in metric or `MODULE:FUNCTION`. `low` and `high` bound the pool's numbers."""
    built_in = {
        "accuracy": accuracy,
        "exact_match": exact_match,
        "token_f1": token_f1,
        "json": json_equal,
        "mae": _absolute_error(low, high),
    }
    if ":" not in name and name not in built_in:
        raise TrainingError(
            f"unknown metric {name!r}; use {', '.join(built_in)} or MODULE:FUNCTION"
        )
    return Metric(name, built_in.get(name) or _users_function(name))
