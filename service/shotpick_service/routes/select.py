"""The routes that select."""

import json
from collections.abc import Sequence
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shotpick import Selection
from shotpick_service.answering import Answering
from shotpick_service.service import Service
from shotpick_service.web.access import Need, needs
from shotpick_service.web.limits import CLIENT_LEFT, SMALL_BODY, unless
from shotpick_service.web.routing import admit_request, guarded_router
from shotpick_service.web.schemas import BatchRequest, BatchResponse, SelectRequest

_JSON = (b"content-type", b"application/json")
_NEED = Need.SHARED


def router(service: Service, answering: Answering) -> APIRouter:
    routes = guarded_router("select")

    @routes.post("/select", response_model=Selection)
    @needs(_NEED)
    async def select(body: SelectRequest, http: Request) -> Response:
        """Select ordered demonstrations for one query, and build the prompt."""
        return await _respond(service, answering, body, http)

    @routes.post("/select/batch", response_model=BatchResponse)
    @needs(_NEED)
    async def select_batch(body: BatchRequest, http: Request) -> Response:
        """Answer several requests at once, in order."""
        return await _respond(service, answering, body.requests, http)

    return routes


async def _respond(
    service: Service,
    answering: Answering,
    body: SelectRequest | Sequence[SelectRequest],
    http: Request,
) -> Response:
    scope = http.scope
    caller, trace, scope["selecting"] = scope["caller"], scope["trace"], True

    async def answer() -> Response:
        if isinstance(body, SelectRequest):
            (content,) = await answering.answers([(body, ())], caller, trace)
        else:
            requests = [(request, ("requests", i)) for i, request in enumerate(body)]
            content = b'{"results":[%b]}' % b",".join(
                await answering.answers(requests, caller, trace)
            )
        return Response(content, media_type="application/json")

    if service.settings.log_queries:
        lone = isinstance(body, SelectRequest)
        trace.fields |= {"query": body.query} if lone else {"queries": [r.query for r in body]}  # type: ignore[union-attr]
    return await unless(http.receive(), answer()) or Response(status_code=CLIENT_LEFT)


class DirectSelect:
    """Answers a small, valid `POST /select` ahead of FastAPI's routing, at a fifth of its cost.

    Anything else goes on to the route, which also words the errors of validation.
    """

    path_format = "/select"

    def __init__(self, app: ASGIApp, service: Service, answering: Answering) -> None:
        self._app, self._service, self._answering = app, service, answering

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        wanted = (scope.get("method"), scope.get("path")) == ("POST", self.path_format)
        if not (wanted and not scope["query_string"] and _JSON in scope["headers"]):
            return await self._app(scope, receive, send)
        scope["route"], http = self, Request(scope, receive)
        try:
            admit_request(scope, _NEED)
            body = _valid(content := await http.body())
            response = body and await _respond(self._service, self._answering, body, http)
        except Exception as error:
            handlers = http.app.exception_handlers
            if not (kinds := [kind for kind in type(error).__mro__ if kind in handlers]):
                raise
            response = await handlers[kinds[0]](http, error)
        if response:
            return await response(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": content}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, again, send)


def _valid(content: bytes) -> SelectRequest | None:
    with suppress(ValueError, RecursionError):
        if len(content) <= SMALL_BODY:
            return SelectRequest.model_validate(json.loads(content))
    return None
