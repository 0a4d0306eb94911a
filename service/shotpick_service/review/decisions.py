"""Deciding on a proposal. Of several decisions at once one wins, and then it stays."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from fastapi import HTTPException

from shotpick import Example
from shotpick.schema.outcome import Outcome
from shotpick_service.edits import changes
from shotpick_service.errors import try_later
from shotpick_service.live_selector import LiveSelector
from shotpick_service.outcomes.proposals import Proposal
from shotpick_service.outcomes.selection_id import Provenance
from shotpick_service.outcomes.store import FeedbackRows
from shotpick_service.review.feedback import is_decided
from shotpick_service.stores.errors import StoreError
from shotpick_service.web.schemas import Acceptance, Amendment, Edited

_CLAIM_SECONDS = 30.0  # If a replica dies in the middle of accepting, the proposal is free again.
_TRIES = 10

Decision = Callable[[Outcome, Proposal | None], tuple[Outcome, Proposal | None]]


async def accept(live: LiveSelector, id: str, origin: Provenance, amendment: Acceptance) -> Edited:
    """Claim a proposal, put its example into the pool that it came from, and close it."""

    def claim(outcome: Outcome, proposal: Proposal | None) -> tuple[Outcome, Proposal | None]:
        until = time.time() + _CLAIM_SECONDS
        return outcome.model_copy(update={"deciding_until": until}), _open(
            outcome, proposal, amendment.expected_content
        )

    def release(outcome: Outcome, proposal: Proposal | None) -> tuple[Outcome, Proposal | None]:
        return outcome.model_copy(update={"deciding_until": None}), proposal

    proposal = await _step(live, id, origin, claim)
    assert proposal
    try:
        example = proposal.example
        if amendment.model_fields_set - {"expected_revision", "expected_content"}:
            example = changes.amended(example, amendment, id="")
            await asyncio.to_thread(changes.check_fit, example, live.now.selector.manifest.template)
        plan, expected = partial(changes.correct, example), amendment.expected_revision
        edited = await live.editor.change(origin.namespace, plan, expected, undoable=True)
    except Exception:
        with suppress(StoreError, HTTPException):
            await _step(live, id, origin, release)
        raise
    done = {"accepted": edited.ids, "deciding_until": None}
    if example != proposal.example:  # What a reviewer took out is neither kept nor learned.
        done |= {"question": _question(example), "answer": None, "correction": example.output}  # type: ignore[dict-item]
    await _step(live, id, origin, lambda outcome, _: (outcome.model_copy(update=done), None))
    return edited


async def dismiss(live: LiveSelector, id: str, origin: Provenance, seen: str | None) -> None:
    """Turn a proposal down, unless it is no longer the one that was `seen`."""

    def close(outcome: Outcome, proposal: Proposal | None) -> tuple[Outcome, None]:
        _open(outcome, proposal, seen)
        return outcome.model_copy(update={"dismissed": True}), None

    await _step(live, id, origin, close)


async def reopen(live: LiveSelector, id: str, origin: Provenance, before: Amendment | None) -> None:
    """Put a decided proposal up for review again. The pool stays as it is.

    A reviewer's changes replace what was proposed. `before` brings that back.
    """

    def reopened(outcome: Outcome, proposal: Proposal | None) -> tuple[Outcome, Proposal | None]:
        if proposal:
            return outcome, proposal
        fresh = outcome.model_copy(update={"dismissed": False, "accepted": []})
        if not (is_decided(outcome) and (example := fresh.taught())):
            raise no_such_proposal()
        if before:
            example = changes.amended(example, before, id="")
            fresh = fresh.model_copy(
                update={"question": _question(example), "correction": example.output}
            )
        return fresh, Proposal.of(fresh, example)

    await _step(live, id, origin, reopened)


async def dismissed(live: LiveSelector, namespace: str, limit: int) -> list[Proposal]:
    """List the latest proposals that were turned down."""
    found: deque[Proposal] = deque(maxlen=limit)
    async for page in live.recorder.rows("feedback", namespace):
        for row in (row for row in page if '"dismissed":true' in row):
            outcome = Outcome.model_validate_json(row)
            if outcome.dismissed and (
                example := outcome.model_copy(update={"dismissed": False}).taught()
            ):
                found.appendleft(Proposal.of(outcome, example))
    return [*found]


async def forget_removed(live: LiveSelector) -> None:
    """Take the text out of outcomes whose accepted example has since been removed or changed."""

    def blank(outcome: Outcome, _: Proposal | None) -> tuple[Outcome, None]:
        return outcome.model_copy(update=dict.fromkeys(["question", "answer", "correction"])), None

    for namespace in await live.store.namespaces():
        pool = live.now.view(namespace).pool
        async for page in live.recorder.rows("feedback", namespace):
            for outcome in map(Outcome.model_validate_json, page):
                taught, origin = (
                    outcome.accepted and outcome.taught(),
                    Provenance.of(outcome.selection_id),
                )
                kept = (
                    example.content_hash for example in map(pool.get, outcome.accepted) if example
                )
                if taught and origin and taught.content_hash not in kept:
                    await _step(live, outcome.selection_id, origin, blank)


def no_such_proposal() -> HTTPException:
    return HTTPException(404, "there is no such proposal; it may have been decided already")


def _open(outcome: Outcome, proposal: Proposal | None, seen: str | None) -> Proposal:
    if not proposal:
        raise no_such_proposal()
    if seen not in (None, proposal.content):
        raise HTTPException(409, "new feedback has changed this proposal since you read it")
    if is_decided(outcome):
        raise HTTPException(409, "someone is accepting this proposal right now")
    return proposal


async def _step(live: LiveSelector, id: str, origin: Provenance, step: Decision) -> Proposal | None:
    """Replace an outcome and its proposal by what `step` makes of them, as one step."""
    for _ in range(_TRIES):
        if not (old := await live.store.get("feedback", id)):
            raise no_such_proposal()
        row = await live.store.get("proposals", id)
        shown, *rest = await live.recorder.current(filter(None, [old, row]), origin.namespace)
        before = Proposal.model_validate_json(rest[0]) if rest else None
        outcome, proposal = step(Outcome.model_validate_json(shown), before)
        stored = outcome.model_dump_json(), proposal.model_dump_json() if proposal else None
        rows = FeedbackRows(id, origin, outcome.score, *stored)
        if await live.store.put_feedback(rows, old, charged=False) == "stored":
            return proposal
    raise try_later(503, "feedback on this selection keeps arriving; retry")


def _question(example: Example) -> dict[str, object]:
    return example.model_dump(exclude={"id", "output"})
