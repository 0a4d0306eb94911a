"""Probes and metrics. They need no key, and never wait for inference."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from shotpick_service.service import Service
from shotpick_service.web.errors import documented, try_later
from shotpick_service.web.schemas import Status


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["operations"])

    @routes.get("/healthz")
    async def healthz() -> Status:
        """The process is alive."""
        return Status(status="ok")

    @routes.get("/readyz", responses=documented(503))
    async def readyz() -> Status:
        """Every selector is loaded, and has caught up with its edits."""
        if behind := [
            f"{live.name} ({live.problem})" if live.problem else live.name
            for live in service.selectors.values()
            if not live.ready
        ]:
            raise try_later(503, f"not yet caught up with the edits of: {', '.join(behind)}")
        return Status(status="ready")

    @routes.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics, named `shotpick_*`."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return routes
