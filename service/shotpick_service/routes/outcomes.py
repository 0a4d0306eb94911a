"""Feedback, and what it adds up to."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, ValidationError

from shotpick import Example, Template
from shotpick.errors import first_problem
from shotpick.schema.examples import is_none
from shotpick.schema.outcome import Feedback, Outcome
from shotpick_service.outcomes.proposals import propose
from shotpick_service.outcomes.store import Tally
from shotpick_service.outcomes.ticket import Ticket, time_of
from shotpick_service.rollouts import guard
from shotpick_service.routes.examples import JSON_LINES, InNamespace
from shotpick_service.service import Service
from shotpick_service.web.access import namespace_of, readers, writers
from shotpick_service.web.errors import documented, invalid, try_later
from shotpick_service.web.schemas import Status

_MOST_UNDER_WAY = 256


class Received(BaseModel):
    version: str
    proposal: str | None = Field(description="The id of the example that it suggests, if any.")
    warnings: list[str] | None = Field(default=None, exclude_if=is_none)


class Standing(BaseModel):
    selections: int
    feedback: int
    score: float | None
    ci95: tuple[float, float] | None


class Standings(BaseModel):
    versions: dict[str, Standing]


def standings(tallies: Mapping[str, Tally]) -> dict[str, Standing]:
    return {
        version: Standing(
            selections=tally.selections,
            feedback=tally.feedback,
            score=guard.mean(tally) if tally.feedback else None,
            ci95=guard.interval(tally) if tally.feedback else None,
        )
        for version, tally in sorted(tallies.items())
    }


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["outcomes"], responses=documented(401, 403, 404, 429, 503))
    reading, writing = readers(service.settings), writers(service.settings)
    room = asyncio.Semaphore(_MOST_UNDER_WAY)

    @routes.post("/feedback", dependencies=reading)
    async def send_feedback(http: Request, body: Feedback) -> Received:
        """Say how well the LLM answered. It is durable, and sent again it replaces the first."""
        seconds = service.recorder(next(iter(service.selectors))).seconds
        ticket = Ticket.of(body.selection_id)
        if not ticket or namespace_of(http, None) not in (None, ticket.namespace):
            raise HTTPException(404, "there is no such selection_id; send it as /select gave it")
        if time_of(body.selection_id) < time.time() - seconds:
            raise HTTPException(404, "that selection is older than --record-days")
        if room.locked():
            raise try_later(429, "too much feedback is under way; retry shortly")
        async with room:
            return await _store(service, ticket, body)

    @routes.get("/selectors/{name}/outcomes", dependencies=reading)
    async def get_outcomes(http: Request, name: str, namespace: InNamespace = None) -> Standings:
        """Each version's selections, feedback, and mean score with its 95% interval."""
        await (recorder := service.recorder(name)).flush()
        tallies = await recorder.store.tallies(namespace_of(http, namespace) or "")
        return Standings(versions=standings(tallies))

    @routes.get(
        "/selectors/{name}/outcomes/export",
        dependencies=reading,
        response_class=StreamingResponse,
        responses={200: {"content": {JSON_LINES: {}}}},
    )
    async def export_outcomes(
        http: Request, name: str, namespace: InNamespace = None
    ) -> StreamingResponse:
        """Every selection that has feedback, oldest first."""
        pages = service.recorder(name).rows("feedback", namespace_of(http, namespace) or "")
        first: list[str] = await anext(
            pages, []
        )  # A store that is down gives 503, not half a body.

        async def lines(page: list[str]) -> AsyncIterator[str]:
            while page:
                yield "\n".join([*page, ""])
                page = await anext(pages, [])

        return StreamingResponse(lines(first), media_type=JSON_LINES)

    @routes.delete("/selectors/{name}/outcomes", dependencies=writing)
    async def purge_outcomes(http: Request, name: str, namespace: InNamespace = None) -> Status:
        """Erase records, feedback, proposals and counts: a namespace's, or else everyone's."""
        await service.purge_outcomes(service.find(name).name, namespace_of(http, namespace))
        return Status(status="purged")

    return routes


async def _store(service: Service, ticket: Ticket, body: Feedback) -> Received:
    now, recorder = service.find(ticket.selector).now, service.recorder(ticket.selector)
    record = await recorder.record_of(body.selection_id)
    outcome = Outcome(
        **vars(body), **record, version=ticket.version, time=time_of(body.selection_id)
    )
    proposal, warnings = None, []
    if not record:
        warnings.append("its record was dropped, so the score counts but teaches nothing")
    example, problem = _taught(outcome, now.selector.manifest.template)
    if problem and body.correction is not None:
        raise invalid(["correction"], f"cannot become an example: {problem}")
    if example:
        view, least = now.view(ticket.namespace), service.settings.propose_distance
        proposal = await asyncio.to_thread(propose, outcome, example, view, least)
    rows = outcome.model_dump_json(), proposal.model_dump_json() if proposal else None
    await recorder.store.put_feedback(body.selection_id, ticket, body.score, *rows)
    known = record or now.has(ticket.version)  # No label may hold text from a request.
    service.metrics.scored(ticket.selector, ticket.version if known else "other", body.score)
    return Received(
        version=ticket.version,
        proposal=proposal.id if proposal else None,
        warnings=warnings or None,
    )


def _taught(outcome: Outcome, template: Template) -> tuple[Example | None, str | None]:
    """The example that it gives, or why that would not fit the pool."""
    try:
        example = outcome.taught()
    except ValidationError as error:
        return None, " ".join(first_problem(error)).strip()
    misfit = template.example_misfit(example) if example else None
    return (None, " ".join(misfit)) if misfit else (example, None)
