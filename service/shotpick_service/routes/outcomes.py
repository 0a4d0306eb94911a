"""The routes that take feedback, and report what it adds up to."""

import time
from collections.abc import AsyncIterator, Mapping
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from shotpick.schema.examples import is_none
from shotpick.schema.outcome import Feedback
from shotpick_service.calls.log import NAME as CALLS
from shotpick_service.fairness import Share
from shotpick_service.outcomes.selection_id import Provenance, time_of
from shotpick_service.outcomes.spending import Cost, cost_of, is_version
from shotpick_service.outcomes.store import Tally
from shotpick_service.review.feedback import Received, receive
from shotpick_service.rollouts import guard
from shotpick_service.routes.calls import feedback_on_call
from shotpick_service.routes.examples import JSON_LINES
from shotpick_service.service import Service
from shotpick_service.web.access import Need, needs
from shotpick_service.web.routing import InNamespace, guarded_router
from shotpick_service.web.schemas import Status

_MOST_UNDER_WAY, _MOST_READING = 256, 4


class VersionScore(BaseModel):
    """One version's selections, feedback and mean score."""

    selections: int
    feedback: int
    score: float | None
    ci95: tuple[float, float] | None
    cost: Cost | None = Field(default=None, exclude_if=is_none)


class RecordedQueries(BaseModel):
    """The latest queries that were recorded."""

    queries: list[dict[str, Any]] = Field(description="Each as an example, without its output.")


class VersionScores(BaseModel):
    """The scores of all versions."""

    versions: dict[str, VersionScore]


def version_scores(
    tallies: Mapping[str, Tally], price: str | None = None
) -> dict[str, VersionScore]:
    return {
        version: VersionScore(
            selections=tally.selections,
            feedback=tally.feedback,
            score=guard.mean(tally) if tally.feedback else None,
            ci95=guard.interval(tally) if tally.feedback else None,
            cost=cost_of(version, tallies, price),
        )
        for version, tally in sorted(tallies.items())
        if is_version(version)
    }


def router(service: Service) -> APIRouter:
    routes = guarded_router("outcomes")
    under_way = Share(_MOST_UNDER_WAY, "too much feedback is under way")
    reading = Share(_MOST_READING, "the queries are being read already")

    @routes.post("/feedback")
    @needs(Need.KEY)
    async def send_feedback(http: Request, body: Feedback) -> Received:
        """Say how well the LLM answered. It is durable, and sent again it replaces the first."""
        service.check_recording()
        own, origin = http.scope["caller"].namespace, Provenance.of(body.selection_id)
        live = service.selectors.get(origin.selector) if origin else None
        unknown = HTTPException(404, "there is no such selection_id; send it as /select gave it")
        if not (origin and (live or origin.selector == CALLS) and own in ("", origin.namespace)):
            raise unknown
        with under_way.holding(origin.namespace):
            keeper = live.recorder if live else service.calls
            if not await keeper.issued(body.selection_id):
                raise unknown
            if time_of(body.selection_id) < time.time() - keeper.seconds:
                raise HTTPException(404, "that selection is older than --record-days")
            if not live:
                return await feedback_on_call(service, origin, body)
            received, first = await receive(live, origin, body, service.settings.propose_distance)
        if first:
            service.metrics.scored(live.name, origin.version, body.score)
        return received

    @routes.get("/selectors/{name}/outcomes")
    @needs(Need.KEY)
    async def get_outcomes(name: str, namespace: InNamespace) -> VersionScores:
        """Give each version's selections, feedback, and mean score with its 95% interval."""
        await (live := service.recording(name)).recorder.flush()
        tallies = await live.store.tallies(namespace)
        return VersionScores(versions=version_scores(tallies, service.settings.price))

    @routes.get("/selectors/{name}/queries")
    @needs(Need.KEY)
    async def get_queries(name: str, namespace: InNamespace) -> RecordedQueries:
        """Give up to 5,000 of the latest recorded queries, for `shotpick label`."""
        with reading.holding(namespace):
            return RecordedQueries(
                queries=await service.recording(name).recorder.questions(namespace)
            )

    @routes.get(
        "/selectors/{name}/outcomes/export",
        response_class=StreamingResponse,
        responses={200: {"content": {JSON_LINES: {}}}},
    )
    @needs(Need.KEY)
    async def export_outcomes(name: str, namespace: InNamespace) -> StreamingResponse:
        """Give every selection that has feedback, oldest first."""
        pages = service.recording(name).recorder.rows("feedback", namespace)
        first: list[str] = await anext(
            pages, []
        )  # A store that is down gives 503, not half a body.

        async def lines(page: list[str]) -> AsyncIterator[str]:
            while page:
                yield "\n".join([*page, ""])
                page = await anext(pages, [])

        return StreamingResponse(lines(first), media_type=JSON_LINES)

    @routes.delete("/selectors/{name}/outcomes")
    @needs(Need.WRITE)
    async def purge_outcomes(name: str, namespace: InNamespace) -> Status:
        """Erase records, feedback, proposals and counts: a namespace's, or else everyone's."""
        live = service.find(name)
        with under_way.holding(namespace):
            async with service.erasing.taking(namespace):
                if await live.recorder.erase(namespace or None):
                    await live.store.scrub()
        return Status(status="purged")

    return routes
