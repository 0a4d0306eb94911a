"""OpenTelemetry traces, if the standard variables ask for them. They hold no query by default."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from shotpick import ShotpickError
from shotpick.runtime.extras import require
from shotpick.values import as_text

if TYPE_CHECKING:
    from yarl import URL

Headers = Sequence[tuple[bytes, bytes]]

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


@dataclass
class Trace:
    """What a route adds to its request's `Server-Timing` header, log line and span."""

    seconds: dict[str, float] = field(default_factory=dict)
    """Of each stage of the selection, in order."""
    selected_at: int = 0
    """When the last of those ended, in nanoseconds since 1970."""
    fields: dict[str, Any] = field(default_factory=dict)
    relayed: bool = False
    """The status is the upstream's, and so no error of this service."""
    span: Any = None


@dataclass
class Call:
    """A call to the upstream."""

    headers: Headers
    status: int | None = None


class Tracing:
    """Sends OpenTelemetry spans, if an exporter is configured."""

    def __init__(self) -> None:
        self._provider: Any = None
        usual = "otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none"
        names = {*(os.environ.get("OTEL_TRACES_EXPORTER") or usual).replace(" ", "").split(",")}
        if names <= {"none"} or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
            return
        require("otel", "Tracing", "opentelemetry", "opentelemetry.sdk")
        from opentelemetry import propagate, trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        named = str(Resource.create().attributes["service.name"]).startswith("unknown_service")
        self._provider = TracerProvider(
            resource=Resource.create({"service.name": "shotpick"} if named else {})
        )
        for name in names - {"none"}:
            self._provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
        self._tracer, self._api, self._propagate = (
            self._provider.get_tracer("shotpick"),
            trace,
            propagate,
        )

    def begin(self, trace: Trace, headers: Headers, scheme: str) -> None:
        """Open a request's span, within its caller's trace."""
        if self._provider:
            carrier = {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}
            parent, kind = self._propagate.extract(carrier), self._api.SpanKind.SERVER
            trace.span = self._tracer.start_span("request", parent, kind)
            trace.span.set_attribute("url.scheme", scheme)

    def end(self, trace: Trace, method: str, route: str, status: int) -> None:
        """Close a request's span, after adding one for each stage."""
        if not (span := trace.span):
            return
        inside, at = self._api.set_span_in_context(span), trace.selected_at
        for stage, seconds in reversed(trace.seconds.items()):
            began = at - round(1e9 * seconds)
            self._tracer.start_span(f"shotpick.{stage}", inside, start_time=began).end(at)
            at = began
        span.update_name(f"{method} {route}")
        span.set_attributes({"http.request.method": method, "http.route": route})
        span.set_attribute("url.path", route)  # The path itself may hold an id.
        span.set_attributes({f"shotpick.{n}": as_text(v) for n, v in trace.fields.items() if v})
        self._close(span, status, failed=status >= 500)

    @contextmanager
    def calling(self, trace: Trace, headers: Headers, url: "URL", method: str) -> Iterator[Call]:
        """Trace a call to the upstream, whose headers then name its span."""
        if not trace.span:
            yield Call(headers)
            return
        inside, carrier = self._api.set_span_in_context(trace.span), dict[str, str]()
        span = self._tracer.start_span("shotpick.upstream", inside, self._api.SpanKind.CLIENT)
        span.set_attributes({"http.request.method": method, "url.full": str(url.with_query(None))})
        span.set_attributes({"server.address": url.host, "server.port": url.port})
        self._propagate.inject(carrier, self._api.set_span_in_context(span))
        own = {name.encode(): value.encode() for name, value in carrier.items()}
        call = Call([*(header for header in headers if header[0] not in own), *own.items()])
        try:
            yield call
        finally:
            self._close(span, call.status, failed=(call.status or 0) >= 400)

    def close(self) -> None:
        """Send the spans that are waiting."""
        if self._provider:
            self._provider.shutdown()

    def _close(self, span: Any, status: int | None, *, failed: bool) -> None:
        span.set_attributes({"http.response.status_code": status} if status else {})
        if failed:
            span.set_status(self._api.StatusCode.ERROR)
        span.end(time.time_ns())


def _exporter(name: str) -> Any:
    if name == "otlp":
        told = (os.environ.get(f"OTEL_EXPORTER_OTLP_{own}PROTOCOL") for own in ("TRACES_", ""))
        name = "otlp_proto_grpc" if next(filter(None, told), "") == "grpc" else "otlp_proto_http"
    if not (found := entry_points(group="opentelemetry_traces_exporter", name=name)):
        raise ShotpickError(f"the OpenTelemetry exporter {name!r} is not installed")
    return next(iter(found)).load()()
