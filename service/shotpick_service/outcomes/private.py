"""Masks recorded traffic before it is stored: a question, and later its answer."""

import json
from typing import Any

from pydantic_core import to_json

from shotpick.privacy.masking import Mask, answering
from shotpick.privacy.values import ValueCounts
from shotpick.prompts.template import Template
from shotpick.schema.conversation import Message
from shotpick.schema.values import as_text


def masked_record(row: bytes, selection_id: str, template: Template) -> bytes:
    """Mask a record's question. Its `mask` holds only salted hashes of the values."""
    record = json.loads(row)
    answer = record.get("answer")
    turns = [*_turns(record["question"]), *([answering(answer)] if answer else ())]
    mask = Mask(turns, _counts(template))
    if not mask.kinds:
        return row
    question = _masked(record["question"], mask)
    record |= {"answer": mask.output(answer)} if answer else {}
    return to_json(record | {"question": question, "mask": mask.sealed(selection_id)})


def masked_feedback(fields: dict[str, Any], template: Template) -> dict[str, Any]:
    """Give an outcome's answers the placeholders that its question got.

    Values that only the answers show to be private are then masked in both.
    """
    answers = {name: fields[name] for name in ("answer", "correction") if fields[name] is not None}
    if "mask" in fields:
        before = Mask.unsealed(fields["mask"], fields["selection_id"])
        answers = {name: before.output(answer) for name, answer in answers.items()}
    question = fields.get("question")
    turns = [*(_turns(question) if question else ()), *map(answering, answers.values())]
    mask = Mask(turns, _counts(template))
    answers = {name: mask.output(answer) for name, answer in answers.items()}
    return fields | answers | {"question": question and _masked(question, mask)}


def _turns(question: dict[str, Any]) -> list[Message]:
    asked = {"role": "user", "content": as_text(question["input"])}
    return [*question.get("history", ()), asked, *question.get("steps", ())]


def _masked(question: dict[str, Any], mask: Mask) -> dict[str, Any]:
    around = question.keys() & {"history", "steps"}
    turns = {name: [mask.turn(turn) for turn in question[name]] for name in around}
    said = {name: mask.value(question[name]) for name in question.keys() & {"input", "context"}}
    return question | turns | said


def _counts(template: Template) -> ValueCounts:
    """A pool from a table shows its song titles and towns, so its traffic may keep such too."""
    (counts := ValueCounts(keeps_words=not template.chat)).declare(template.tools)
    return counts
