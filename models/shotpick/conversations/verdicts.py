"""Finds what a log says about whether a run or an answer was any good."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from shotpick.values import as_number

_TRUE_IF_GOOD = {
    *("success", "successful", "succeeded", "correct", "passed", "pass", "resolved", "solved"),
    *("accepted", "approved", "helpful", "thumbs_up"),
}
_TRUE_IF_BAD = {"failed", "error", "rejected", "thumbs_down"}
_GRADES = {
    *("reward", "score", "rating", "grade", "verdict", "outcome", "feedback", "thumbs", "vote"),
    *("correctness", "accuracy", "helpfulness", "judgement", "judgment", "evaluation"),
}
_ENDINGS = {
    *("status", "status_code", "state", "level", "result"),
    *("finish_reason", "stop_reason", "termination_reason", "exit_status"),
}
_GOOD = {
    *("true", "yes", "ok", "good", "great", "pass", "passed", "success", "correct", "resolved"),
    *("accept", "accepted", "approved", "positive", "up", "thumbs_up", "like", "helpful"),
}
_BROKE_OFF = {
    *("error", "fail", "failed", "failure", "incomplete", "interrupted", "cancelled", "aborted"),
    *("length", "max_tokens", "content_filter", "safety", "timeout", "status_code_error"),
    *("max_steps", "too_many_errors", "agent_error", "exit_error", "exit_cost", "exit_context"),
}
_BAD = _BROKE_OFF | {
    *("false", "no", "bad", "wrong", "incorrect", "unresolved", "reject", "rejected"),
    *("negative", "down", "thumbs_down", "dislike", "unhelpful"),
}
_ALIKE = re.compile(
    "reward|score|rating|grade|verdict|feedback|success|correct|passed|resolved|thumb|judg|quality"
)
_PREFIX = re.compile("^(?:is|was|has|user|human|final|total|overall|task|eval)_")
_DEEPEST = 8


class Verdict(NamedTuple):
    """What some fields say about the run or the answer that they belong to."""

    bad: str | None = None
    """The reason not to learn from it."""
    unused: tuple[str, ...] = ()
    """The fields that look like a verdict, and whose meaning is not known."""


def verdict_of(fields: Mapping[str, Any], is_content: Callable[[str, Any], bool]) -> Verdict:
    """Look for verdicts at any depth. One bad verdict is enough.

    Args:
        fields: A row or a message.
        is_content: Tells a field that holds what was said, where no verdict is looked for.
    """
    unused: dict[str, None] = {}
    for name, good in _verdicts(fields, is_content, 0):
        if good is None:
            unused[name] = None
        elif not good:
            return Verdict(name)
    return Verdict(None, tuple(unused))


def _verdicts(
    fields: Mapping[str, Any], is_content: Callable[[str, Any], bool], depth: int
) -> Iterator[tuple[str, bool | None]]:
    """Yield each verdict's wording, and whether it is good. None stands for not known."""
    match fields:
        case {"name": str(name)} | {"key": str(name)} if depth and fields.keys() & {
            "value",
            "score",
        }:
            fields = {name: fields.get("score", fields.get("value"))}
            if _plain(name) not in _GRADES | _TRUE_IF_GOOD:  # A toxicity of 0 is no failure.
                yield name, None
                return
    own = {name: value for name, value in fields.items() if not is_content(name, value)}
    found = [one for name, value in own.items() if (one := _read(name, value))]
    decided = any(good for _, good in found)
    yield from (one for one in found if one[1] is not None or not (decided and depth))
    if (decided and depth) or depth == _DEEPEST:
        return  # What lies beside and below a nested verdict is its breakdown.
    for value in own.values():
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, dict):
                yield from _verdicts(inner, is_content, depth + 1)


def _read(name: str, value: Any) -> tuple[str, bool | None] | None:
    plain = _plain(name)
    if plain == "error" and value and not isinstance(value, int | float):
        return None if str(value).lower() in ("false", "0") else ("it failed or was cut off", False)
    if isinstance(value, dict) and (plain in _ENDINGS or _ALIKE.search(plain)):
        value = next((value[key] for key in ("avg", "value", "code") if key in value), None)
        if plain == "status" and value == 2:  # OpenTelemetry's number for an error.
            value = "error"
    if value is None or value == "" or isinstance(value, list | dict):
        return None
    word = _plain(value) if isinstance(value, str) and len(value) < 40 else None
    if plain in _ENDINGS:
        return ("it failed or was cut off", False) if word in _BROKE_OFF else None
    number = int(value) if isinstance(value, bool) else as_number(value)
    good = number > 0 if number is not None else word in _GOOD or (False if word in _BAD else None)
    if plain in _TRUE_IF_BAD and good is not None:
        return (f'"{name[:40]}" is true', False) if good else None
    if plain in ("rating", "grade") and number is not None and number > 0 and value is not True:
        return name, None  # 1 may be the best or the worst.
    if good is not None and (plain in _TRUE_IF_GOOD or plain in _GRADES):
        shown = word or ("false" if isinstance(value, bool) else "0 or less")
        return f'"{name[:40]}" is {"0 or less" if word and number is not None else shown}', good
    return (name, None) if plain in _GRADES or _ALIKE.search(plain) else None


@lru_cache(4096)
def _plain(name: str) -> str:
    """Write a name in one way: `isCorrect`, `eval.correct` and `Correct` are all `correct`."""
    last = name if as_number(name) is not None else name.rpartition(".")[2]
    return _PREFIX.sub("", re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]", "_", last).lower())
