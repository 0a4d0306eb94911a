"""Selection."""

from fastapi import APIRouter, Request, Response

from shotpick import Selection
from shotpick_service.service import Service
from shotpick_service.web.access import namespace_of, readers
from shotpick_service.web.errors import documented
from shotpick_service.web.schemas import BatchRequest, BatchResponse, SelectRequest


def router(service: Service) -> APIRouter:
    settings = service.settings
    routes = APIRouter(
        tags=["select"],
        dependencies=readers(settings),
        responses=documented(401, 403, 404, 408, 413, 429, 503),
    )

    @routes.post("/select", response_model=Selection)
    async def select(body: SelectRequest, http: Request) -> Response:
        """Ordered demonstrations for one query, and the finished prompt."""
        trace = http.scope["trace"]
        if settings.log_queries:
            trace.fields["query"] = body.query
        body.namespace = namespace_of(http, body.namespace)
        (answer,) = await service.select([(body, ())], trace)
        return Response(answer, media_type="application/json")

    @routes.post("/select/batch", response_model=BatchResponse)
    async def select_batch(body: BatchRequest, http: Request) -> Response:
        """Several requests at once, answered in order."""
        trace = http.scope["trace"]
        if settings.log_queries:
            trace.fields["queries"] = [request.query for request in body.requests]
        for request in body.requests:
            request.namespace = namespace_of(http, request.namespace)
        requests = [(request, ("requests", i)) for i, request in enumerate(body.requests)]
        answers = await service.select(requests, trace)
        return Response(b'{"results":[%b]}' % b",".join(answers), media_type="application/json")

    return routes
