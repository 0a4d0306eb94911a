"""Masks the fields of an example, a recorded question, or a log's row."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shotpick.conversations.turns import Message, text_of
from shotpick.privacy.harmless import Harmless
from shotpick.privacy.masking import Mask, said_by, said_in
from shotpick.privacy.patterns import found_in, snake_case
from shotpick.schema.examples import Example
from shotpick.values import digest, fingerprint
from shotpick.values.tools import calls_of

_SCOPE = re.compile(
    r"(?:tenant|org|organi[sz]ation|workspace|project|team|channel|lang|language|locale|region"
    r"|model|db|database|app|env|environment|version|category|source|split)(?:_id|_name)?"
)
_PERSON = re.compile(
    r"(?:end_?)?user|(?:(?:end_?)?user|customer|patient|person|member|visitor|account)_?(?:id|name)"
    r"|e?mail|safety_identifier"
)
_THREAD = re.compile(r"(?:session|thread|conversation|trace)_id")
_TEXTS, _TURNS = ("input", "context", "choices"), ("history", "steps")


def said_in_question(question: Mapping[str, Any]) -> Iterator[Any]:
    """Yield what the fields of an example hold, but for its output, for a `Mask` to read."""
    yield from said_in(turn for name in _TURNS for turn in question.get(name) or ())
    yield from (question.get(name) for name in _TEXTS)


def masked_question(question: Mapping[str, Any], mask: Mask) -> dict[str, Any]:
    """Mask the fields of an example, but for its output and its metadata."""
    history, steps = (question.get(name) or [] for name in _TURNS)
    turns = mask.turns([*history, *steps])
    masked = {"history": turns[: len(history)], "steps": turns[len(history) :]}
    masked |= {name: mask.value(question.get(name)) for name in _TEXTS}
    return {**question, **{name: value for name, value in masked.items() if value}}


def masked_example(example: Example, harmless: Harmless) -> Example:
    """Mask an example by what it holds itself."""
    fields, columns = vars(example), said_in_columns(example.metadata)
    mask = Mask([*said_by(example.output), *said_in_question(fields), columns], harmless)
    rest = {
        "output": mask.output(example.output),
        "metadata": masked_columns(example.metadata, mask),
    }
    return example.model_copy(update=masked_question(fields, mask) | rest)


def said_in_columns(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns of a log's row that are masked: all but its id and its scope."""
    return {name: value for name, value in columns.items() if not _stays(name, value)}


def masked_columns(columns: Mapping[str, Any], mask: Mask) -> dict[str, Any]:
    """Mask a log's other columns. Those that name a scope, such as `tenant`, stay for filters."""
    masked: dict[str, Any] = {}
    for name, value in columns.items():
        if name == "metadata" and isinstance(value, dict):
            masked[name] = masked_columns(value, mask)
        elif name == "id" and not _stays(name, value):
            masked[name] = digest(value, 8).hex()
        else:
            masked |= {name: value} if _stays(name, value) else mask.value({name: value})
    return masked


def speaker_of(columns: Mapping[str, Any], turns: Sequence[Message]) -> int:
    """Tell who is speaking in a conversation, as a number, so that one person counts once.

    Where the log names no person and no thread, rows that open alike count as one. They may be
    the steps of one conversation.
    """
    fields = [*_fields(columns)]
    asked = [turn for turn in turns if turn["role"] == "user"]
    fields += [("user", turn["name"]) for turn in asked if turn.get("name")]
    for turn in turns:
        for call in calls_of(turn.get("tool_calls") or []):
            fields += (pair for pair in _fields(call["arguments"]) if pair[0].endswith("_id"))
    named = (value for form in (_PERSON, _THREAD) for key, value in fields if form.fullmatch(key))
    return fingerprint(next(named, None) or [text_of(turn) for turn in asked[:1]])


def _stays(name: str, value: Any) -> bool:
    values = value if isinstance(value, list) else [value]
    return bool(name == "id" or _SCOPE.fullmatch(snake_case(name))) and all(
        not isinstance(one, dict | list) and len(str(one)) <= 100 and not any(found_in(str(one)))
        for one in values
    )


def _fields(value: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, item in value.items():
        if isinstance(item, dict):
            if _PERSON.fullmatch(snake_case(name)) or name == "customer":
                yield "user", item.get("id") or item
            yield from _fields(item)
        elif item:
            yield snake_case(name), item
