"""Probes and metrics. They need no key, and never wait for inference."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from shotpick_service.errors import documented, try_later
from shotpick_service.service import Service
from shotpick_service.web.access import Need, needs
from shotpick_service.web.routing import GuardedRoute
from shotpick_service.web.schemas import Status


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["operations"], route_class=GuardedRoute)

    @routes.get("/healthz")
    @needs(Need.NOTHING)
    async def healthz() -> Status:
        """Answer as long as the process is alive."""
        return Status(status="ok")

    @routes.get("/readyz", responses=documented(503))
    @needs(Need.NOTHING)
    async def readyz() -> Status:
        """Answer 200 once every selector has its edits, and knows which version is to answer."""
        if behind := [
            f"{live.name} ({live.edits.problem})" if live.edits.problem else live.name
            for live in service.selectors.values()
            if not live.ready
        ]:
            raise try_later(503, f"not yet caught up with the edits of: {', '.join(behind)}")
        return Status(status="ready")

    @routes.get("/metrics", response_class=PlainTextResponse)
    @needs(Need.NOTHING)
    async def metrics() -> Response:
        """Give the Prometheus metrics, which are named `shotpick_*`."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return routes
