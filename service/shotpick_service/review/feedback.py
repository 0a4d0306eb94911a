"""Storing feedback, with the example that it proposes."""

import asyncio
import time
from itertools import islice
from typing import Any

from fastapi import HTTPException
from pydantic import BaseModel, Field, ValidationError

from shotpick import Example, Selector, Template
from shotpick.errors import first_problem
from shotpick.prompts.checks import example_misfit
from shotpick.schema.examples import is_none
from shotpick.schema.outcome import Feedback, Outcome
from shotpick.traffic.answers import as_value
from shotpick_service.errors import invalid, try_later
from shotpick_service.live_selector import LiveSelector
from shotpick_service.outcomes.private import masked_feedback
from shotpick_service.outcomes.proposals import propose
from shotpick_service.outcomes.selection_id import Provenance, time_of
from shotpick_service.outcomes.store import FeedbackRows

_TRIES = 10
_DROPPED = "its record was dropped, so the score counts but teaches nothing"
_ERASED = "its record was dropped when the outcomes were erased, so this is not counted"
_UNFIT = "the answer is not proposed as an example: its "
_DECIDED = "its proposal has been decided, so only the score has changed"


class Received(BaseModel):
    """The answer to feedback that has been stored."""

    version: str
    proposal: str | None = Field(description="The id of the example that it suggests, if any.")
    warnings: list[str] | None = Field(default=None, exclude_if=is_none)


async def receive(
    live: LiveSelector, origin: Provenance, body: Feedback, least: float
) -> tuple[Received, bool]:
    """Store feedback in place of any earlier one, and say whether it is the selection's first.

    A good answer is proposed if it is at least `least` from every example.
    """
    id, store = body.selection_id, live.store
    record = await live.recorder.record_of(id)
    template, fields = live.now.selector.manifest.template, vars(body) | record
    fields |= {} if body.answer is None else {"answer": body.answer}
    view = live.now.view(origin.namespace)
    fields |= {name: _as_output(fields[name], view) for name in ("answer", "correction")}
    if live.recorder.masks(view):
        fields = await asyncio.to_thread(masked_feedback, fields, view)
    outcome = Outcome(**fields, version=origin.version, time=time_of(id))
    example, problem = _taught(outcome, template)
    if problem and body.correction is not None:
        raise invalid(["correction"], f"cannot become an example: {problem}")
    made = await asyncio.to_thread(propose, outcome, example, view, least) if example else None
    for _ in range(_TRIES):
        new, proposal = outcome, made.model_dump_json() if made else None
        warning = (problem and _UNFIT + problem) if record else _DROPPED
        old = await store.get("feedback", id)
        if old and is_decided(before := Outcome.model_validate_json(old)):
            new, warning = before.model_copy(update={"score": body.score}), _DECIDED
            proposal = await store.get("proposals", id)
        rows = FeedbackRows(id, origin, body.score, new.model_dump_json(), proposal)
        match await store.put_feedback(rows, old):
            case "stored":
                told = id if proposal else None
                warnings = [warning] if warning else None
                return Received(version=origin.version, proposal=told, warnings=warnings), not old
            case "erased":
                return Received(version=origin.version, proposal=None, warnings=[_ERASED]), False
            case "full":
                option = "--namespace-megabytes" if origin.namespace else "--outcome-megabytes"
                raise HTTPException(
                    409,
                    f"the stored feedback has reached its quota; export the outcomes and delete "
                    f"them, or have {option} raised",
                )
    raise try_later(503, "other feedback on this selection keeps arriving; retry")


def is_decided(outcome: Outcome) -> bool:
    """Tell whether its proposal was accepted or dismissed, or is being accepted now."""
    return bool(
        outcome.dismissed or outcome.accepted or (outcome.deciding_until or 0) > time.time()
    )


def _as_output(answer: Any, selector: Selector) -> Any:
    """Take a label out of `{"field": label}`, for a pool whose outputs are bare labels."""
    calibration, value = selector.manifest.calibration, as_value(answer)
    if not (
        calibration and calibration.kind == "label" and isinstance(value, dict) and len(value) == 1
    ):
        return answer
    bare = all(not isinstance(as_value(e.output), dict) for e in islice(selector.pool, 1))
    return next(iter(value.values())) if bare else answer


def _taught(outcome: Outcome, template: Template) -> tuple[Example | None, str | None]:
    """Return the example that an outcome gives, or why that would not fit the pool."""
    try:
        example = outcome.taught()
    except ValidationError as error:
        return None, " ".join(first_problem(error)).strip()
    misfit = example_misfit(template, example) if example else None
    return (None, " ".join(misfit)) if misfit else (example, None)
