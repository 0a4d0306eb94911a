"""The routes for the calls that went through the gateway."""

import asyncio
import json
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from shotpick import Example, Selector
from shotpick.limits import MAX_ANSWER_BYTES
from shotpick.schema.outcome import Feedback
from shotpick.traffic.records import CallRecord
from shotpick.values import Checked, as_text, at_most_bytes
from shotpick_service.calls.counting import EVERYONE, TrafficSummary, summary_of, tallied
from shotpick_service.calls.log import NAME
from shotpick_service.outcomes.selection_id import Provenance
from shotpick_service.review.feedback import Received, receive
from shotpick_service.service import Service
from shotpick_service.web.access import Need, needs
from shotpick_service.web.routing import InNamespace, guarded_router
from shotpick_service.web.schemas import Status

_NAMING = 100  # The latest calls, by which kinds are named.
Cursor = Annotated[str, Query(max_length=1024, description="The `next` of the page before.")]


class CallPage(BaseModel):
    """Some recorded calls."""

    calls: list[CallRecord]
    next: str | None = Field(description="Send it as `before` for the next page.")


class CallDetails(BaseModel):
    """One recorded call."""

    call: CallRecord
    added: list[Example] = Field(description="Those of its examples that the pool still has.")
    messages: list[dict[str, Any]] = Field(
        description="Its masked conversation, as far as it is kept."
    )


class Correction(BaseModel):
    """A person's answer to a call. Null says that the LLM's was right after all."""

    model_config = ConfigDict(extra="forbid")

    correction: Annotated[Any, Checked, AfterValidator(at_most_bytes(MAX_ANSWER_BYTES))]
    expected_correction: Any = Field(
        default=None, description="Answer 409 unless this is the stored one."
    )


def router(service: Service) -> APIRouter:
    routes, log = guarded_router("calls", "/calls"), service.calls

    @routes.get("")
    @needs(Need.KEY)
    async def list_calls(
        namespace: InNamespace, before: Cursor = "", limit: Annotated[int, Query(ge=1, le=200)] = 30
    ) -> CallPage:
        """List a namespace's latest calls, or everyone's, without their system prompts."""
        service.check_recording()
        rows, following = await log.latest(namespace or None, before, limit)
        brief: dict[str, object] = {
            "system": "",
            "system_tags": {},
            "asked_tags": {},
            "answer_schema": None,
            "tools": [],
            "key": "",
        }
        return CallPage(
            calls=[CallRecord.model_validate_json(row).model_copy(update=brief) for row in rows],
            next=following,
        )

    @routes.get("/summary")
    @needs(Need.KEY)
    async def summarise_calls(namespace: InNamespace) -> TrafficSummary:
        """Count each kind's calls by day: a namespace's, or else everyone's."""
        service.check_recording()
        rows, _ = await log.latest(namespace or None, "", _NAMING)
        return summary_of(
            await tallied(log.store, namespace or EVERYONE),
            {name: live.now.selector for name, live in service.selectors.items()},
            {name: skipping.checks for name, skipping in service.skipping.items()},
            [*map(CallRecord.model_validate_json, rows)],
            service.settings.price,
        )

    @routes.get("/export", response_model=CallPage)
    @needs(Need.KEY)
    async def export_calls(namespace: InNamespace, before: Cursor = "") -> Response:
        """Give a page of one namespace's recorded calls, for `shotpick learn`."""
        service.check_recording()
        rows, following = await log.exported(namespace, before)
        page = f'{{"calls":[{",".join(rows)}],"next":{json.dumps(following)}}}'
        return Response(page, media_type="application/json")

    async def located(id: str, namespace: str) -> tuple[CallRecord, Provenance]:
        service.check_recording()
        origin = Provenance.of(id)
        ours = origin and origin.selector == NAME and namespace in ("", origin.namespace)
        if not (origin and ours and (row := await log.store.get("records", id))):
            raise HTTPException(404, "there is no such call; its record may have been dropped")
        return CallRecord.model_validate_json(row), origin

    @routes.get("/{id}")
    @needs(Need.KEY)
    async def get_call(id: str, namespace: InNamespace) -> CallDetails:
        """Give one call, with the examples that it got and its conversation."""
        record, _ = await located(id, namespace)
        said = {"system": record.system, "user": record.asked}
        messages = [{"role": role, "content": text} for role, text in said.items() if text]
        if not (live := service.selectors.get(record.selector or "")):
            return CallDetails(call=record, added=[], messages=messages)
        asked = record.selection_id and (await live.recorder.record_of(record.selection_id)).get(
            "question"
        )
        if asked:
            turn = {"role": "user", "content": as_text(asked["input"])}
            messages = [*asked.get("history", ()), turn, *asked.get("steps", ())]
        added = await asyncio.to_thread(_added, live.now.view(record.namespace), record.shown)
        return CallDetails(call=record, added=added, messages=messages)

    @routes.put("/{id}/correction")
    @needs(Need.WRITE)
    async def correct_call(id: str, namespace: InNamespace, body: Correction) -> Received:
        """Say what a call's answer should have been. `learn` and the proposals then use that."""
        record, origin = await located(id, namespace)
        if (
            "expected_correction" in body.model_fields_set
            and body.expected_correction != record.correction
        ):
            raise HTTPException(409, "someone has corrected this call since you read it")
        score = 0.0 if body.correction is not None else 1.0
        given = Feedback(selection_id=id, score=score, correction=body.correction)
        live, own = (
            service.selectors.get(record.selector or ""),
            Provenance.of(record.selection_id or ""),
        )
        proposal = None
        if live and own:
            linked = given.model_copy(update={"selection_id": record.selection_id})
            proposal = (await receive(live, own, linked, service.settings.propose_distance))[
                0
            ].proposal
        return (await feedback_on_call(service, origin, given)).model_copy(
            update={"proposal": proposal}
        )

    @routes.delete("")
    @needs(Need.WRITE)
    async def purge_calls(namespace: InNamespace) -> Status:
        """Erase the recorded calls: a namespace's, or else everyone's."""
        async with service.erasing.taking(namespace):
            if await log.erase(namespace or None):
                await log.store.scrub()
        return Status(status="purged")

    return routes


def _added(selector: Selector, ids: list[str]) -> list[Example]:
    found = [*filter(None, map(selector.pool.get, ids))]
    if selector.model.template.is_agent:
        return [selector.chooser.episode_of(step) or step for step in found]
    return found


async def feedback_on_call(service: Service, origin: Provenance, body: Feedback) -> Received:
    """Store feedback on a call that got no selector's examples, or was of a learned kind."""
    if not (record := await service.calls.find(body.selection_id)):
        raise HTTPException(404, "the record of that call was dropped or erased")
    live = service.selectors.get(record.selector or "")
    await service.calls.feed_back(
        record, origin, body, [*live.now.selector.harmless.declared] if live else []
    )
    return Received(version=origin.version, proposal=None)
