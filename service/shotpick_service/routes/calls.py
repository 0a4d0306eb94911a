"""The routes for the calls that went through the gateway."""

import json
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, Field

from shotpick.schema.outcome import Feedback
from shotpick.traffic.records import CallRecord
from shotpick_service.outcomes.selection_id import Provenance
from shotpick_service.review.feedback import Received
from shotpick_service.service import Service
from shotpick_service.web.access import Need, needs
from shotpick_service.web.routing import InNamespace, guarded_router
from shotpick_service.web.schemas import Status

Cursor = Annotated[str, Query(max_length=1024, description="The `next` of the page before.")]


class CallPage(BaseModel):
    """Some recorded calls."""

    calls: list[CallRecord]
    next: str | None = Field(description="Send it as `before` for the next page.")


def router(service: Service) -> APIRouter:
    routes, log = guarded_router("calls", "/calls"), service.calls

    @routes.get("/export", response_model=CallPage)
    @needs(Need.KEY)
    async def export_calls(namespace: InNamespace, before: Cursor = "") -> Response:
        """Give a page of one namespace's recorded calls, for `shotpick learn`."""
        service.check_recording()
        rows, following = await log.exported(namespace, before)
        page = f'{{"calls":[{",".join(rows)}],"next":{json.dumps(following)}}}'
        return Response(page, media_type="application/json")

    @routes.delete("")
    @needs(Need.WRITE)
    async def purge_calls(namespace: InNamespace) -> Status:
        """Erase the recorded calls: a namespace's, or else everyone's."""
        async with service.erasing.taking(namespace):
            if await log.erase(namespace or None):
                await log.store.scrub()
        return Status(status="purged")

    return routes


async def feedback_on_call(service: Service, origin: Provenance, body: Feedback) -> Received:
    """Store feedback on a call that got no selector's examples, or was of a learned kind."""
    if not (record := await service.calls.find(body.selection_id)):
        raise HTTPException(404, "the record of that call was dropped or erased")
    live = service.selectors.get(record.selector or "")
    await service.calls.feed_back(
        record, origin, body, [*live.now.selector.harmless.declared] if live else []
    )
    return Received(version=origin.version, proposal=None)
