"""Calls the one upstream, and relays its reply as it arrives."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from functools import cached_property

import aiohttp
from starlette.types import Scope, Send
from yarl import URL

from shotpick_service.gateway import own_replies
from shotpick_service.gateway.options import PREFIX, Headers
from shotpick_service.gateway.replies import ReplyReader
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.settings import ServerSettings

_CONNECT_SECONDS = 10.0
_OF_ONE_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"te"),
    *(b"trailer", b"transfer-encoding", b"upgrade", b"host", b"expect", b"date", b"alt-svc"),
}
_REWRITTEN = (b"accept-encoding", b"content-length")


class Upstream:
    """The provider that the gateway forwards calls to."""

    def __init__(self, settings: ServerSettings, metrics: Metrics) -> None:
        base = str(URL(settings.upstream or "")).rstrip("/")
        self._origin = base.partition("/openai")[0].removesuffix("/v1")
        self._base = base if re.search(r"/v\d", URL(base).path) else f"{base}/v1"
        self._seconds, self._errors = settings.upstream_timeout, metrics.upstream_errors

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Open the HTTP session.

        It keeps no cookies, since its callers are strangers to each other.
        """
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=self._seconds),
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
            auto_decompress=False,
        )

    async def close(self) -> None:
        await self._session.close()

    def url_for(self, scope: Scope) -> URL:
        """Return where a request goes. Azure's client writes the whole path itself."""
        path, query = scope["path"], scope["query_string"].decode("latin-1")
        url = (
            self._origin + path
            if path.startswith("/openai")
            else self._base + path.removeprefix("/v1")
        )
        return URL(f"{url}?{query}" if query else url, encoded=True)

    async def relay(
        self,
        scope: Scope,
        headers: Headers,
        body: AsyncIterator[bytes],
        size: int | None,
        send: Send,
        heard: Callable[[ReplyReader], None] | None,
    ) -> int:
        """Forward a request, and send its reply on. Return the reply's status.

        `size` is that of the body, where it is not the caller's own. If the reply succeeds and
        arrives whole, `heard` is given its reader before it ends.
        """
        kept = [(n, v) for n, v in _end_to_end(headers) if n not in _REWRITTEN]
        if length := b"%d" % size if size is not None else dict(headers).get(b"content-length"):
            kept.append((b"content-length", length))
        sent = [(n.decode("latin-1"), v.decode(errors="replace")) for n, v in kept]
        sent.append(("Accept-Encoding", "identity"))
        try:
            reply = await self._session.request(
                scope["method"],
                self.url_for(scope),
                headers=sent,
                data=None if size == 0 else body,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError) as error:
            late = isinstance(error, aiohttp.SocketTimeoutError)
            self._errors.labels("timed_out" if late else "unreachable").inc()
            why = f"was silent for {self._seconds:g} seconds" if late else "cannot be reached"
            refusal = own_replies.error(504 if late else 502, f"the upstream {why}")
            await refusal(scope, None, send)  # type: ignore[arg-type]
            return refusal.status_code
        async with reply:  # Leaving before its end closes the connection, and so ends the call.
            await self._pass_on(reply, send, heard if reply.status == 200 else None)
        return reply.status

    async def _pass_on(
        self, reply: aiohttp.ClientResponse, send: Send, heard: Callable[[ReplyReader], None] | None
    ) -> None:
        headers = _end_to_end([(name.lower(), value) for name, value in reply.raw_headers])
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        reader = ReplyReader(streamed=reply.content_type == "text/event-stream")
        try:
            async for chunk in reply.content.iter_any():
                if heard:
                    reader.feed(chunk)
                async with asyncio.timeout(self._seconds):
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                await asyncio.sleep(0)  # Else a stream that never pauses could not be cancelled.
        except (aiohttp.ClientError, OSError):
            # The response stays unfinished, so that the caller cannot take it for a whole one.
            self._errors.labels("cut_off").inc()
            return
        if heard:
            heard(reader)
        await send({"type": "http.response.body"})


def _end_to_end(headers: Headers) -> list[tuple[bytes, bytes]]:
    listed = b",".join(value for name, value in headers if name == b"connection")
    dropped = _OF_ONE_HOP | {name.strip() for name in listed.lower().split(b",")}
    return [(n, v) for n, v in headers if n not in dropped and not n.startswith(PREFIX)]
