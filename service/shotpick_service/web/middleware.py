"""What every request passes through: its id, its log line and its metrics."""

import logging
import os
import re
import time

from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.monitoring.tracing import Trace, Tracing
from shotpick_service.web.limits import CLIENT_LEFT

logger = logging.getLogger("shotpick.service")

_REQUEST_ID = re.compile(rb"[\w.:-]{1,64}")
_QUIET_ROUTES = {"/healthz", "/readyz", "/metrics"}


class Observed:
    """Gives each request an id, a log line and metrics, and turns a crash into a 500."""

    def __init__(self, app: ASGIApp, metrics: Metrics, tracing: Tracing) -> None:
        self._app, self._metrics, self._tracing = app, metrics, tracing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, headers = time.perf_counter(), dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = os.urandom(8).hex().encode()
        trace = scope["trace"] = Trace(fields={"request_id": request_id.decode()})
        status = 0
        if scope["path"] not in _QUIET_ROUTES:
            self._tracing.begin(trace, scope["headers"], scope["scheme"])

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                seconds = {**trace.seconds, "total": time.perf_counter() - began}
                timing = ", ".join(f"{name};dur={1000 * s:.2f}" for name, s in seconds.items())
                added = [(b"x-request-id", request_id), (b"server-timing", timing.encode())]
                if trace.relayed and b"x-request-id" in dict(message["headers"]):
                    added[0] = b"x-shotpick-request-id", request_id
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        try:
            await self._app(scope, receive, stamped)
        except Exception:
            logger.exception("unexpected error", extra={"fields": trace.fields})
            if status:
                raise
            detail = f"unexpected error; the server's log has it under {request_id.decode()}"
            await JSONResponse({"detail": detail}, 500)(scope, receive, stamped)
        finally:
            self._record(scope, trace, status or CLIENT_LEFT, time.perf_counter() - began)
        return None

    def _record(self, scope: Scope, trace: Trace, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path_format", "other")
        self._metrics.answered(route, status, seconds, relayed=trace.relayed)
        self._tracing.end(trace, scope["method"], route, status)
        level = logging.DEBUG if route in _QUIET_ROUTES else logging.INFO
        if logger.isEnabledFor(level):
            fields = {"method": scope["method"], "route": route, "status": status}
            fields |= {"ms": round(1000 * seconds, 2), **trace.fields}
            logger.log(level, "request", extra={"fields": fields})
