"""Limits on reading a request's body, and on sending its response."""

import asyncio
from collections.abc import Awaitable
from contextlib import ExitStack, suppress
from typing import TypeVar

import anyio
from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shotpick_service.fairness import Share
from shotpick_service.settings import ServerSettings

SMALL_BODY = 64 << 10
"""Bodies up to this size never wait for room."""
CLIENT_LEFT = 499
T = TypeVar("T")

_PIECE = 256 << 10
_MOST_VALUES = 300_000
_RESPONSES_PER_UPLOAD = 3  # The room for responses, against that for requests.
_CROWDED = "too many large bodies are under way"


class Limited:
    """Reads a body whole and within limits when a route asks for it, and paces large responses."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, max_body_bytes: int) -> None:
        self._app, self._settings, self._max_body = app, settings, max_body_bytes
        self._uploads = Share(settings.max_inflight_bytes, _CROWDED)
        self._responses = Share(_RESPONSES_PER_UPLOAD * settings.max_inflight_bytes, _CROWDED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        unread = True

        async def whole_body() -> Message:
            nonlocal unread
            if not unread:
                return await receive()
            unread = False
            return await self._read(scope, receive, held)

        # A TimeoutError means that the client stopped reading. The server then closes the response.
        with ExitStack() as held, suppress(TimeoutError, ClientDisconnect):
            await self._app(scope, whole_body, self._paced(scope, receive, send, held))
        return None

    async def _read(self, scope: Scope, receive: Receive, held: ExitStack) -> Message:
        declared = int(dict(scope["headers"]).get(b"content-length", 0))
        parts, size, reserved, more = [], 0, 0, True
        try:
            async with asyncio.timeout(self._settings.upload_seconds):
                while True:
                    if (needed := max(size, declared)) > self._max_body:
                        limit = f"the limit of {self._max_body:,} bytes"
                        raise HTTPException(413, f"the body is over {limit}; send less at once")
                    if needed > max(SMALL_BODY, reserved):
                        room = self._uploads.holding(_namespace(scope), needed - reserved, reserved)
                        held.enter_context(room)
                        reserved = needed
                    if not more:
                        break
                    if (message := await receive())["type"] == "http.disconnect":
                        return message
                    parts.append(message.get("body", b""))
                    size, more = size + len(parts[-1]), message.get("more_body", False)
        except TimeoutError:
            seconds = self._settings.upload_seconds
            raise HTTPException(
                408, f"the body did not arrive within {seconds:g} seconds", {"Connection": "close"}
            ) from None
        body = b"".join(parts)
        if too_many_values(body):
            raise HTTPException(
                413, f"the body has over {_MOST_VALUES:,} commas and brackets; send less at once"
            )
        return {"type": "http.request", "body": body}

    def _paced(self, scope: Scope, receive: Receive, send: Send, held: ExitStack) -> Send:
        """Wrap `send`, so that a large response takes room and goes out as fast as it is read."""
        refused = False

        async def paced(message: Message) -> None:
            nonlocal refused
            if refused:
                return
            if message["type"] == "http.response.start":
                size = int(dict(message.get("headers", ())).get(b"content-length", 0))
                # The answer to a change is never refused, since the change has been made.
                if size > _PIECE and (scope["method"] == "GET" or scope.get("selecting")):
                    try:
                        held.enter_context(self._responses.holding(_namespace(scope), size))
                    except HTTPException as error:
                        refused = True
                        refusal = JSONResponse({"detail": error.detail}, 429, error.headers)
                        await refusal(scope, receive, send)
                        return
            if len(body := message.get("body", b"")) <= _PIECE:
                await send(message)
                return
            for start in range(0, len(body), _PIECE):
                more = start + _PIECE < len(body) or message.get("more_body", False)
                async with asyncio.timeout(self._settings.upload_seconds):
                    await send({**message, "body": body[start : start + _PIECE], "more_body": more})

        return paced


def too_many_values(body: bytes) -> bool:
    """Tell, without parsing it, whether a JSON body would take too long to parse."""
    return len(body) > _MOST_VALUES and sum(map(body.count, b",[{")) > _MOST_VALUES


async def unless(leaving: Awaitable[object], work: Awaitable[T]) -> T | None:
    """Await some work for a client, and give up with None if its `leaving` comes first."""
    with anyio.CancelScope() as running:
        left = asyncio.ensure_future(leaving)
        left.add_done_callback(lambda _: running.cancel())
        try:
            return await work
        finally:
            left.cancel()
    return None


def _namespace(scope: Scope) -> str:
    return str(scope["caller"].namespace) if "caller" in scope else ""
