"""What a request may cost before a route sees it, and while its response is read."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import anyio
from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shotpick_service.settings import ServerSettings
from shotpick_service.web.access import authorize
from shotpick_service.web.errors import try_later

_SMALL = 64 << 10  # Bodies up to this size never wait for room.
_PIECE = 256 << 10
_MOST_VALUES = 300_000
_RESPONSES_PER_UPLOAD = 3  # The room for responses, against that for requests.
_SELECTING = ("/select", "/select/batch")


class _Room:
    """Bytes that are held for all clients together. When none are, any one body fits."""

    def __init__(self, size: int) -> None:
        self._size, self._used = size, 0

    @contextmanager
    def holding(self, size: int, held: int = 0) -> Iterator[None]:
        if self._used > held and self._used + size > self._size:
            raise try_later(429, "too many large bodies are under way; retry shortly")
        self._used += size
        try:
            yield
        finally:
            self._used -= size


class Limited:
    """Checks the key, reads the body within limits, and drops a selection whose client has left."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, max_body_bytes: int) -> None:
        self._app, self._settings, self._max_body = app, settings, max_body_bytes
        self._uploads = _Room(settings.max_inflight_bytes)
        self._responses = _Room(_RESPONSES_PER_UPLOAD * settings.max_inflight_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        with ExitStack() as held:
            try:
                if scope["method"] in ("POST", "PUT"):
                    await self._with_body(
                        scope, receive, self._paced(scope, receive, send, held), held
                    )
                else:
                    await self._app(scope, receive, self._paced(scope, receive, send, held))
            except TimeoutError:  # It stopped reading. The server closes an unfinished response.
                pass
            except HTTPException as error:
                await _refusal(error)(scope, receive, send)
        return None

    async def _with_body(self, scope: Scope, receive: Receive, send: Send, held: ExitStack) -> None:
        headers, selecting = dict(scope["headers"]), scope["path"].rstrip("/").endswith(_SELECTING)
        selecting &= "/selectors/" not in scope["path"]
        writing = "/selectors/" in scope["path"]
        if selecting or writing or scope["path"].rstrip("/").endswith("/feedback"):
            key = headers.get(b"authorization", b"")
            scope["grant"] = authorize(self._settings, key, write=writing)
        if (
            body := await self._read(receive, int(headers.get(b"content-length", 0)), held)
        ) is None:
            return
        scope["body"] = body
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        if not selecting:  # An edit goes on, so that it is applied whole or not at all.
            await self._app(scope, again, send)
            return
        with anyio.CancelScope() as work:
            left = asyncio.ensure_future(receive())
            left.add_done_callback(lambda _: work.cancel())
            try:
                await self._app(scope, again, send)
            finally:
                left.cancel()

    async def _read(self, receive: Receive, declared: int, held: ExitStack) -> bytes | None:
        """None if the client has left."""
        parts, size, reserved, more = [], 0, 0, True
        try:
            async with asyncio.timeout(self._settings.upload_seconds):
                while True:
                    if (needed := max(size, declared)) > self._max_body:
                        raise HTTPException(
                            413,
                            f"the body is over the limit of {self._max_body:,} bytes; send less "
                            f"at once",
                        )
                    if needed > max(_SMALL, reserved):
                        held.enter_context(self._uploads.holding(needed - reserved, reserved))
                        reserved = needed
                    if not more:
                        break
                    if (message := await receive())["type"] == "http.disconnect":
                        return None
                    parts.append(message.get("body", b""))
                    size, more = size + len(parts[-1]), message.get("more_body", False)
        except TimeoutError:
            seconds = self._settings.upload_seconds
            raise HTTPException(
                408, f"the body did not arrive within {seconds:g} seconds", {"Connection": "close"}
            ) from None
        body = b"".join(parts)
        if size > _MOST_VALUES and sum(map(body.count, b",[{")) > _MOST_VALUES:
            raise HTTPException(
                413, f"the body has over {_MOST_VALUES:,} commas and brackets; send less at once"
            )
        return body

    def _paced(self, scope: Scope, receive: Receive, send: Send, held: ExitStack) -> Send:
        """A large response takes room, and goes out only as fast as it is read."""

        refused = False

        async def paced(message: Message) -> None:
            nonlocal refused
            if refused:
                return
            if message["type"] == "http.response.start":
                size = int(dict(message.get("headers", ())).get(b"content-length", 0))
                if size > _PIECE and (
                    scope["method"] == "GET" or scope["path"].endswith(_SELECTING)
                ):
                    try:
                        held.enter_context(self._responses.holding(size))
                    except HTTPException as error:
                        refused = True
                        await _refusal(error)(scope, receive, send)
                        return
            if len(body := message.get("body", b"")) <= _PIECE:
                await send(message)
                return
            for start in range(0, len(body), _PIECE):
                more = start + _PIECE < len(body) or message.get("more_body", False)
                async with asyncio.timeout(self._settings.upload_seconds):
                    await send({**message, "body": body[start : start + _PIECE], "more_body": more})

        return paced


def _refusal(error: HTTPException) -> JSONResponse:
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
