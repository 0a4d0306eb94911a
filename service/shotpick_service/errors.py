"""Error responses. They use FastAPI's `detail`, and never echo the request's values."""

import json
from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel

from shotpick.limits import MAX_NESTING
from shotpick_service.stores.errors import StoreError

_MOST_PROBLEMS = 20
_REMEDIES = {
    "extra_forbidden": "is not a known field; remove it, or see /docs for the names",
    "missing": "is required",
}


class Problem(BaseModel):
    """The body of every error but a 422."""

    detail: str


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Make the OpenAPI entries for the errors that a route can give."""
    return {status: {"model": Problem} for status in statuses}


def invalid(location: Sequence[str | int], message: str) -> RequestValidationError:
    return RequestValidationError(
        [{"type": "value_error", "loc": ("body", *location), "msg": message}]
    )


def try_later(status: int, message: str) -> HTTPException:
    return HTTPException(status, message, {"Retry-After": "1"})


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def invalid_request(request: Request, error: RequestValidationError) -> Response:
        detail = [_entry(problem) for problem in error.errors()[:_MOST_PROBLEMS]]
        # Escaped to ASCII, since an unknown field's name may not be valid Unicode.
        return Response(json.dumps({"detail": detail}), 422, media_type="application/json")

    @app.exception_handler(400)
    async def unreadable_body(request: Request, error: Exception) -> Response:
        problem = "the body is not valid UTF-8 JSON"
        if isinstance(error.__cause__, RecursionError):
            problem = f"the body is nested deeper than the limit of {MAX_NESTING} levels"
        return await invalid_request(request, invalid([], problem))

    @app.exception_handler(StoreError)
    async def store_down(request: Request, error: StoreError) -> Response:
        message = f"{error}. The change may or may not have been stored; it is safe to repeat"
        return await http_exception_handler(request, try_later(503, message))


def _entry(problem: dict[str, Any]) -> dict[str, Any]:
    kind, location = problem["type"], [p[:100] if isinstance(p, str) else p for p in problem["loc"]]
    message = _REMEDIES.get(kind) or problem["msg"].removeprefix("Value error, ")
    if kind == "json_invalid":
        message = f"the body is not valid JSON: {problem['ctx']['error']}"
    elif tuple(location) == ("body",) and kind != "value_error":
        message = "send a JSON object, with the header Content-Type: application/json"
    elif len(location) > 1:
        message = f"{'.'.join(map(str, location[1:]))}: {message}"
    return {"type": kind, "loc": location, "msg": message}
