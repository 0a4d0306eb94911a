"""Reads a gateway request's body: whole if there is room for it, and else as it comes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack

from fastapi import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from shotpick_service.fairness import Share
from shotpick_service.web.limits import SMALL_BODY


class Incoming:
    """The body of a call, as it arrives from the caller."""

    def __init__(self, receive: Receive, seconds: float) -> None:
        self._receive, self._seconds = receive, seconds
        self._parts: list[bytes] = []
        self._ended = asyncio.Event()

    async def whole(self, most: int, room: Share, namespace: str, held: ExitStack) -> bytes | None:
        """Read the body. Return None once it is over `most`, or there is no room to hold it."""
        size = reserved = 0
        async with asyncio.timeout(self._seconds):
            while not self._ended.is_set():
                self._parts.append(await self._next())
                if (size := size + len(self._parts[-1])) > most:
                    return None
                if size > SMALL_BODY:
                    try:
                        held.enter_context(room.holding(namespace, size - reserved, reserved))
                    except HTTPException:
                        return None
                    reserved = size
        content, self._parts = b"".join(self._parts), []
        return content

    async def pieces(self) -> AsyncIterator[bytes]:
        """Yield a body that `whole` gave up on."""
        while self._parts:
            yield self._parts.pop(0)
        while not self._ended.is_set():
            async with asyncio.timeout(self._seconds):
                piece = await self._next()
            yield piece

    async def leaving(self) -> None:
        """Wait until the caller has gone."""
        await self._ended.wait()
        await self._receive()

    async def _next(self) -> bytes:
        message = await self._receive()
        if not message.get("more_body"):
            self._ended.set()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        return message.get("body", b"")  # type: ignore[no-any-return]
