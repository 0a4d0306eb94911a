"""Selection."""

import json
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from shotpick import Selection
from shotpick_service.service import Service
from shotpick_service.web.access import namespace_of, readers
from shotpick_service.web.errors import documented
from shotpick_service.web.schemas import BatchRequest, BatchResponse, SelectRequest

_SMALL_BODY = 64 << 10
_JSON = (b"content-type", b"application/json")


async def _select_one(service: Service, body: SelectRequest, http: Request) -> Response:
    trace = http.scope["trace"]
    if service.settings.log_queries:
        trace.fields["query"] = body.query
    body.namespace = namespace_of(http, body.namespace)
    (answer,) = await service.select([(body, ())], trace)
    return Response(answer, media_type="application/json")


class DirectSelect:
    """Answers a small, valid `POST /select` ahead of FastAPI's routing, a fifth of its cost.

    It stands behind `Limited`, which has checked the key and read the body. Anything else goes on
    to the route, which also words the errors of validation.
    """

    path_format = "/select"

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (body := self._valid_body(scope)):
            return await self._app(scope, receive, send)
        scope["route"], http = self, Request(scope)
        try:
            response = await _select_one(self._service, body, http)
        except Exception as error:
            handlers = http.app.exception_handlers
            if not (kinds := [kind for kind in type(error).__mro__ if kind in handlers]):
                raise
            response = await handlers[kinds[0]](http, error)
        return await response(scope, receive, send)

    def _valid_body(self, scope: Scope) -> SelectRequest | None:
        if (
            (scope.get("method"), scope.get("path")) == ("POST", self.path_format)
            and not scope["query_string"]
            and _JSON in scope["headers"]
            and len(scope["body"]) <= _SMALL_BODY
        ):
            with suppress(ValueError, RecursionError):
                return SelectRequest.model_validate(json.loads(scope["body"]))
        return None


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
        return await _select_one(service, body, http)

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
