"""Uvicorn's HTTP protocol, with the limits on headers that its fast parser lacks."""

import asyncio
import json

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 64 << 10
HEADER_SECONDS = 15.0


class BoundedHeaders(HttpToolsProtocol):
    """An HTTP protocol that limits the size of headers, and the time to send them."""

    _in_body = False
    _header_bytes = 0
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            size = len(data) if self._in_body else MAX_HEADER_BYTES - self._header_bytes
            if size <= 0:
                self._refuse(431, f"the headers are over the limit of {MAX_HEADER_BYTES:,} bytes")
                return
            self._header_bytes += 0 if self._in_body else min(size, len(data))
            super().data_received(data[:size])
            data = data[size:]

    def on_message_begin(self) -> None:
        self._stop_waiting()
        late = f"the headers did not arrive within {HEADER_SECONDS:g} seconds"
        self._deadline = self.loop.call_later(HEADER_SECONDS, self._refuse, 408, late)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        self._in_body, self._header_bytes = True, 0
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_body = False
        super().on_message_complete()

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()

    def _refuse(self, status: int, detail: str) -> None:
        body = json.dumps({"detail": detail})
        head = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
        self.transport.write(f"HTTP/1.1 {status} Refused\r\n{head}\r\n\r\n{body}".encode())
        self.transport.close()
