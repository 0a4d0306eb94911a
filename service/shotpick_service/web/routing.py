"""The one kind of route: it checks the key and the parameters before a body is read."""

import asyncio
import json
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import TypeAdapter, ValidationError
from starlette.types import Scope

from shotpick_service.errors import documented
from shotpick_service.web.access import Caller, Need, admit
from shotpick_service.web.keys import NAMESPACE
from shotpick_service.web.limits import SMALL_BODY


def guarded_router(tag: str, prefix: str = "") -> APIRouter:
    """Make a router whose routes take a key, and say so in the OpenAPI schema."""
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=GuardedRoute,
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses=documented(401, 403, 404, 408, 409, 413, 429, 503),
    )


def admit_request(scope: Scope, need: Need) -> Caller:
    """Check a request's key, and note its caller for whatever handles it next."""
    header = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
    caller = scope["caller"] = admit(scope["app"].state.service.settings, header, need)
    return caller


class GuardedRoute(APIRoute):
    """A route that checks the caller's key before it reads the body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, need = super().get_route_handler(), getattr(self.endpoint, "need", Need.ADMIN)
        known = list(_parameters(self.dependant))
        kind: Any = self.body_field and self.body_field.field_info.annotation
        body = TypeAdapter(kind) if kind else None

        async def guarded(http: Request) -> Response:
            caller = admit_request(http.scope, need)
            if need is not Need.NOTHING:
                caller.within(http.path_params.get("namespace", http.query_params.get("namespace")))
                _refuse_unknown(http, known)
                live = http.app.state.service.selectors.get(http.path_params.get("name"))
                if live and not live.is_open_to(caller):
                    raise HTTPException(403, "this selector belongs to another namespace")
            if body and len(content := await http.body()) > SMALL_BODY:
                with suppress(_NotJsonError):  # FastAPI says what is wrong with it.
                    http = _Parsed(http, content, await asyncio.to_thread(_parse, body, content))
            return await handle(http)

        return guarded


async def _namespace(
    http: Request,
    namespace: Annotated[
        str | None,
        Query(pattern=NAMESPACE, description="Work in this namespace, and not in the shared pool."),
    ] = None,
) -> str:
    caller: Caller = http.scope["caller"]
    return caller.within(namespace)


InNamespace = Annotated[str, Depends(_namespace)]
"""The namespace that a request works in, or "" for the shared pool."""


class _NotJsonError(Exception):
    pass


class _Parsed(Request):
    """A request whose large body was validated in another thread, to keep the event loop free."""

    def __init__(self, http: Request, content: bytes, parsed: Any) -> None:
        super().__init__(http.scope, http.receive)
        self._content, self._parsed = content, parsed

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._parsed


def _parse(body: TypeAdapter[Any], content: bytes) -> Any:
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError):
        raise _NotJsonError from None
    try:
        return body.validate_python(fields)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)
        raise RequestValidationError([p | {"loc": ("body", *p["loc"])} for p in problems]) from None


def _parameters(dependant: Dependant) -> Iterator[str]:
    yield from (field.alias for field in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _parameters(inner)


def _refuse_unknown(http: Request, known: list[str]) -> None:
    """Refuse a parameter that would be ignored: a misspelt `namespace` changes the wrong pool."""
    if unknown := [name for name in http.query_params if name not in known]:
        message = f"is not a parameter of this route, which takes {known or 'none'}"
        raise RequestValidationError(
            [{"type": "value_error", "loc": ("query", unknown[0][:100]), "msg": message}]
        )
