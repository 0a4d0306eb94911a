"""Masks recorded traffic before it is stored: a question, and later its answer."""

import json
from typing import Any

from pydantic_core import to_json

from shotpick import Selector
from shotpick.privacy.examples import masked_question, said_in_question
from shotpick.privacy.masking import Mask, said_by
from shotpick.schema.outcome import FORMAT

_ANSWERS = ("answer", "correction")


def masked_record(row: bytes, selection_id: str, selector: Selector) -> bytes:
    """Mask a record. Its `mask` holds salted hashes of the values, for masking feedback alike."""
    record, mask = json.loads(row), Mask((), selector.harmless)
    record = _masked(record, mask) | {"format": FORMAT}
    return to_json(record | ({"mask": mask.sealed(selection_id)} if mask.kinds else {}))


def masked_feedback(fields: dict[str, Any], selector: Selector) -> dict[str, Any]:
    """Mask an outcome's answers with the placeholders that its question got."""
    sealed = fields.get("mask") or {"placeholders": {}, "lengths": {}}
    mask = Mask.unsealed(sealed, fields["selection_id"], selector.harmless)
    return _masked(fields, mask) | {"format": FORMAT}


def up_to_date(row: str, selector: Selector) -> str:
    """Mask a record, an outcome or a proposal that was stored before words were masked."""
    if f'"format":{FORMAT},' in row[:20]:
        return row
    fields, mask = json.loads(row), Mask((), selector.harmless)
    if fields.get("format") == FORMAT:
        return row
    if example := fields.get("example"):
        found = _masked({"question": example, "answer": example["output"]}, mask)
        fields["example"] = found["question"] | {"output": found["answer"]}
    return to_json(_masked(fields, mask) | {"format": FORMAT}).decode()


def _masked(fields: dict[str, Any], mask: Mask) -> dict[str, Any]:
    """Mask a question and its answers together, since either may show a value to be private."""
    question = fields.get("question") or {}
    answers = {name: fields[name] for name in _ANSWERS if fields.get(name) is not None}
    mask.read(
        [*(said for one in answers.values() for said in said_by(one)), *said_in_question(question)]
    )
    masked = {name: mask.output(answer) for name, answer in answers.items()}
    return fields | masked | ({"question": masked_question(question, mask)} if question else {})
