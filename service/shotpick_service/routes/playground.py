"""The playground: three static files, which call `/select` as any client does."""

from importlib.resources import files
from typing import Literal

from fastapi import APIRouter, Response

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
    routes = APIRouter(include_in_schema=False)
    folder = files("shotpick_service") / "playground"
    contents = {kind: (folder / f"playground.{kind}").read_bytes() for kind in _TYPES}

    @routes.get("/playground.{kind}")
    async def asset(kind: Literal["html", "css", "js"]) -> Response:
        return Response(contents[kind], headers=_HEADERS, media_type=_TYPES[kind])

    @routes.get("/")
    async def page() -> Response:
        return await asset("html")

    return routes
