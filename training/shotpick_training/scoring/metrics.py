"""How a generated answer is compared with the right one."""

import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from shotpick import Example
from shotpick.schema.examples import ACCEPTED
from shotpick.values import as_number, as_text
from shotpick.values.tools import Tool, calls_of
from shotpick_training.errors import TrainingError
from shotpick_training.llm.replies import find_answer, label_form
from shotpick_training.scoring.numbers import final_value, first_number
from shotpick_training.scoring.sql import comparison_on
from shotpick_training.scoring.structured import (
    calls_in,
    f1,
    first_json,
    json_f1,
    same_calls,
    same_items,
    shared_facts,
    wanted_json,
)

Compare = Callable[[str, Example], float]

# One character of a script without spaces; a word, with its vowel marks; or a sign that counts.
WORD = re.compile(
    r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[\w\u0300-\u036f\u0900-\u0963\u0980-\u0dff]+"
    r"|[<>=≠≤≥+]|(?<!\w)-(?=\d)"
)


@dataclass(frozen=True)
class Metric:
    """A named way to score an answer."""

    name: str
    compare: Compare
    credit: Compare | None = None
    """Partial credit, to learn from. Default: the score."""
    readable: Callable[[str, Example], object] = lambda answer, example: True
    """Whether an answer has the form that can be scored at all."""

    @property
    def lower_is_better(self) -> bool:
        return self.name == "mae"


def accuracy(answer: str, example: Example) -> float:
    return float(label_form(answer) == label_form(as_text(example.output)))


def exact_match(answer: str, example: Example) -> float:
    return float(answer.strip() == as_text(example.output).strip())


def token_f1(answer: str, example: Example) -> float:
    given, wanted = (Counter(WORD.findall(t.casefold())) for t in (answer, as_text(example.output)))
    return f1(given, wanted) if given or wanted else exact_match(answer, example)


def json_equal(answer: str, example: Example) -> float:
    """Tell whether a reply holds the right JSON, in any order of keys and any wrapping."""
    wanted = wanted_json(example)
    given = first_json(answer, wanted)
    return float(_same(given, wanted)) if wanted else exact_match(answer, example)


def _same(a: Any, b: Any) -> bool:
    """Compare as Python does, except that true is not 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def final_number(answer: str, example: Example) -> float:
    given, wanted = final_value(answer), final_value(as_text(example.output))
    if wanted is None:
        raise TrainingError(f"final_number needs numbers, but example {example.id!r} has none")
    if isinstance(given, float) and isinstance(wanted, float):
        return float(math.isclose(given, wanted, rel_tol=1e-6))
    return float(given == wanted)


def tool_call(tools: Sequence[Tool], answer: str, example: Example) -> float:
    """Compare calls. Where a reply is wanted, a call is wrong, and text is scored by its words."""
    if calls_of(example.output) or calls_in(answer):
        return same_calls(tools, answer, example)
    return token_f1(find_answer(answer, as_text(example.output)), example)


def tool_call_credit(tools: Sequence[Tool], answer: str, example: Example) -> float:
    """Give a third each for the names, for the arguments, and for being wholly right."""
    return (sum(shared_facts(tools, answer, example)) + tool_call(tools, answer, example)) / 3


def _lenient(compare: Compare, *, unwrap: bool, lower_is_better: bool) -> Compare:
    """Find the answer in the reply, and score it against the best of the accepted ones."""

    def score(reply: str, example: Example) -> float:
        accepted = example.metadata.get(ACCEPTED)
        others = accepted if isinstance(accepted, list) else []
        rivals = [example, *(example.model_copy(update={"output": one}) for one in others)]
        scores = (
            compare(find_answer(reply, as_text(e.output)) if unwrap else reply, e) for e in rivals
        )
        return min(scores) if lower_is_better else max(scores)

    return score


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


def _imported(name: str) -> Compare:
    module, _, attribute = name.rpartition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        function: Compare = getattr(_users_module(module.removesuffix(".py")), attribute)
    except Exception as error:  # Importing runs the user's code.
        raise TrainingError(f"cannot load the metric {name}: {error!r}") from None
    return function


def _users_module(name: str) -> ModuleType:
    """Import a module. A file in the current folder comes before an installed one of its name."""
    path = Path(f"{name}.py").absolute()
    return _module_at(path) if path.is_file() else import_module(name)


@cache
def _module_at(path: Path) -> ModuleType:
    """Import a file once, under a name that no installed module has."""
    spec = spec_from_file_location(f"_metric_{path.stem}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _users_function(name: str, function: Compare) -> Compare:
    attribute = name.rpartition(":")[2]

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


def _has_json(answer: str, example: Example) -> object:
    return first_json(answer) or not wanted_json(example)


def find_metric(
    name: str | Compare,
    low: float = 0,
    high: float = 1,
    database: Path | None = None,
    tools: Sequence[Tool] = (),
) -> Metric:
    """Return a built-in metric, `MODULE:FUNCTION` or a function.

    `low` and `high` bound the pool's numbers.
    """
    if callable(name):
        called = f"{getattr(name, '__module__', '')}:{getattr(name, '__name__', 'metric')}"
        return Metric(called, _users_function(called, name))
    if ":" in name:
        return Metric(name, _users_function(name, _imported(name)))
    if name == "sql":
        if database is None:
            raise TrainingError("the metric sql needs --database, an SQLite file to run queries on")
        return Metric(name, _lenient(comparison_on(database), unwrap=True, lower_is_better=False))
    built_in = [
        Metric("accuracy", accuracy),
        Metric("exact_match", exact_match),
        Metric("token_f1", token_f1),
        Metric("json", json_equal, readable=_has_json),
        Metric("json_f1", json_f1, readable=_has_json),
        Metric("set", same_items, json_f1),
        Metric(
            "tool_call",
            partial(tool_call, tools),
            partial(tool_call_credit, tools),
            lambda a, e: calls_in(a) or not calls_of(e.output),
        ),
        Metric("final_number", final_number, readable=lambda a, _: final_value(a) is not None),
        Metric("mae", _absolute_error(low, high)),
    ]
    if found := next((metric for metric in built_in if metric.name == name), None):
        unwrap = name not in ("tool_call", "final_number")  # These search the whole reply.
        lenient = partial(_lenient, unwrap=unwrap, lower_is_better=found.lower_is_better)
        return replace(found, compare=lenient(found.compare))
    names = ", ".join(metric.name for metric in built_in)
    raise TrainingError(f"unknown metric {name!r}; use {names}, sql or MODULE:FUNCTION")
