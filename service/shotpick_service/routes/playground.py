"""The console: static files, which call the routes as any client does."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from fastapi import APIRouter, Response

from shotpick_service.web.access import Need, needs
from shotpick_service.web.routing import GuardedRoute

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def router() -> APIRouter:
    routes = APIRouter(include_in_schema=False, route_class=GuardedRoute)
    for file in (files("shotpick_service") / "playground").iterdir():
        if kind := _TYPES.get(file.name.rpartition(".")[2]):
            for path in [f"/{file.name}", *(["/"] if kind == "text/html" else [])]:
                routes.get(path)(_sending(file.read_bytes(), kind))
    return routes


def _sending(content: bytes, kind: str) -> Callable[[], Awaitable[Response]]:
    @needs(Need.NOTHING)
    async def send() -> Response:
        return Response(content, headers=_HEADERS, media_type=kind)

    return send
