"""Masks recorded traffic before it is stored: a question, and later its answer."""

import json
from typing import Any

from pydantic_core import to_json

from shotpick.privacy.masking import Mask
from shotpick.privacy.values import ValueCounts
from shotpick.prompts.template import Template
from shotpick.schema.conversation import calling
from shotpick.schema.tools import calls_of
from shotpick.schema.values import as_text


def masked_record(row: bytes, selection_id: str, template: Template) -> bytes:
    """Mask a record's question. Its `mask` holds only salted hashes of the values."""
    record = json.loads(row)
    question = record["question"]
    asked = {"role": "user", "content": as_text(question["input"])}
    mask = Mask(
        [*question.get("history", ()), asked, *question.get("steps", ())], _counts(template)
    )
    if not mask.kinds:
        return row
    question["input"] = mask.value(question["input"])
    for name in question.keys() & {"history", "steps"}:
        question[name] = [mask.turn(turn) for turn in question[name]]
    return to_json(record | {"mask": mask.sealed(selection_id)})


def masked_answer(
    answer: Any, record: dict[str, Any], selection_id: str, template: Template
) -> Any:
    """Mask an answer with its question's placeholders, and then any values that are new in it."""
    if "mask" in record:
        answer = Mask.unsealed(record["mask"], selection_id).output(answer)
    calls = calls_of(answer)
    said = calling(calls, ["answer"] * len(calls), None if calls else as_text(answer))
    question = {"role": "user", "content": as_text(record.get("question"))}
    return Mask([question, said], _counts(template)).output(answer)


def _counts(template: Template) -> ValueCounts:
    (counts := ValueCounts()).declare(template.tools)
    return counts
