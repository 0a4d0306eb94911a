"""One request's way through the gateway: admit it, decide, relay or answer it, and record it."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from fastapi import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shotpick.schema.outcome import ReplyUsage
from shotpick_service.answering import Answering
from shotpick_service.fairness import Share
from shotpick_service.gateway import own_replies
from shotpick_service.gateway.decision import Decision, GatewayCall
from shotpick_service.gateway.failures import failed
from shotpick_service.gateway.incoming import Incoming
from shotpick_service.gateway.options import PREFIX, options_in
from shotpick_service.gateway.recording import Recording
from shotpick_service.gateway.replies import ReplyReader
from shotpick_service.gateway.routes import Route
from shotpick_service.gateway.taking import Taking
from shotpick_service.gateway.upstream import Upstream
from shotpick_service.service import Service
from shotpick_service.web.access import Caller, Need, admit
from shotpick_service.web.keys import NAMESPACE
from shotpick_service.web.limits import SMALL_BODY, too_many_values, unless

T = TypeVar("T")
_MOST_OPEN = 2048
_REASON_CHARS = 300


class Gateway:
    """The middleware that serves the providers' routes.

    Middleware. It stands outside the limits on bodies, since a large one must pass too.
    """

    def __init__(self, app: ASGIApp, service: Service, answering: Answering, most: int) -> None:
        """Set up the gateway. A body of over `most` bytes passes without selection."""
        self._app, self._service, self._most = app, service, most
        self._settings = settings = service.settings
        self._upstream = Upstream(settings, service.metrics)
        self._taking = Taking(service, answering)
        self._open = Share(_MOST_OPEN, "too many calls are open")
        self._room = Share(settings.max_inflight_bytes)
        service.at_end.append(self._upstream.close)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (route := Route.of(scope.get("method"), scope.get("path"))):
            return await self._app(scope, receive, send)
        scope["route"], scope["trace"].relayed = route, True
        key = dict(scope["headers"]).get(PREFIX + b"key", b"")
        incoming = Incoming(receive, self._settings.upload_seconds)
        with ExitStack() as held, suppress(ClientDisconnect):
            try:
                caller = admit(self._settings, b"Bearer " + key, Need.SHARED)
                held.enter_context(self._open.holding(caller.namespace))
            except HTTPException as error:
                told = (
                    "send Shotpick's key as X-Shotpick-Key"
                    if error.status_code == 401
                    else error.detail
                )
                return await own_replies.error(error.status_code, told)(scope, receive, send)
            room = held.enter_context(ExitStack())
            try:
                content = await incoming.whole(self._most, self._room, caller.namespace, room)
            except TimeoutError:
                return await own_replies.error(408, "the body did not arrive in time")(
                    scope, receive, send
                )
            exchange = self._exchange(scope, caller, incoming, room, send, [content])
            del content
            await unless(incoming.leaving(), exchange)
        return None

    async def _exchange(
        self,
        scope: Scope,
        caller: Caller,
        incoming: Incoming,
        room: ExitStack,
        send: Send,
        held: list[bytes | None],
    ) -> None:
        """Serve one request. Its body is taken out of `held`, so that none outlives its sending."""
        content = held.pop()
        call, decision = await self._decided(scope, caller, content)
        told = _told(decision)
        self._service.metrics.gateway.labels(decision.status).inc()
        scope["trace"].fields |= {"gateway": decision.status, "reason": told.get("reason")}
        recording = Recording(self._service, call, decision) if call else None
        told |= {"selection-id": recording.id} if recording and recording.id else {}

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = [(PREFIX + name.encode(), value.encode()) for name, value in told.items()]
                message["headers"] = [*message["headers"], *own]
            await send(message)

        if call and recording and decision.answer is not None:
            recording.finish(decision.answer, ReplyUsage(), None)
            reply = own_replies.answer(call.api, call.body, decision.answer)
            return await reply(scope, None, marked)  # type: ignore[arg-type]
        if decision.body:
            content = await _worked(content, partial(_compact, decision.body))
        size = None if content is None else len(content)
        pieces = incoming.pieces() if content is None else _once([content], room)
        del call, decision, content  # A stream may stay open for minutes.
        heard: list[ReplyReader] = []
        status = None
        try:
            with self._service.tracing.calling(
                scope["trace"], scope["headers"], self._upstream.url_for(scope), scope["method"]
            ) as span:
                listen = heard.append if recording and recording.wants_the_reply else None
                span.status = status = await self._upstream.relay(
                    scope, span.headers, pieces, size, marked, listen
                )
        finally:
            if recording:
                answer, usage = heard[0].result() if heard else (None, None)
                recording.finish(answer, usage, status)

    async def _decided(
        self, scope: Scope, caller: Caller, content: bytes | None
    ) -> tuple[GatewayCall | None, Decision]:
        """Decide what to do. Whatever goes wrong, the request goes on."""
        route, call = scope["route"], None
        if not route.api:
            return None, Decision()
        try:
            options = options_in(scope["headers"])
            wanted = options.pop("select", True)
            if content is None or too_many_values(content):
                return None, Decision(
                    "failed", "the body is too large to select for"
                ) if wanted else Decision()
            if not isinstance(body := await _worked(content, partial(json.loads, content)), dict):
                raise ValueError("the body is not a JSON object")
            namespace = caller.within(options.get("namespace"))
            if namespace and not re.fullmatch(NAMESPACE, namespace):
                raise ValueError("namespace: is not a valid name")
            call = GatewayCall(
                route.api, body, options, caller, namespace, scope["trace"], route.model
            )
            return call, await self._taking.decide(call) if wanted else Decision()
        except Exception as error:
            return call, failed(error, scope["trace"], self._settings)


async def _worked(content: bytes | None, work: Callable[[], T]) -> T:
    """Do some work on a body, in another thread if the body is large."""
    return work() if len(content or b"") <= SMALL_BODY else await asyncio.to_thread(work)


def _compact(body: dict[str, Any]) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


async def _once(held: list[bytes], room: ExitStack) -> AsyncIterator[bytes]:
    """Yield a body, and free its room as soon as it has been sent."""
    yield held.pop()
    room.close()


def _told(decision: Decision) -> dict[str, str]:
    """Write the `X-Shotpick-*` headers of the reply."""
    told = {"status": decision.status}
    if decision.reason:
        told["reason"] = json.dumps(decision.reason[:_REASON_CHARS])[1:-1]
    if decision.selector:
        told |= {"selector": quote(decision.selector), "shots": str(len(decision.shown))}
    if decision.chosen:
        told["version"] = decision.chosen.selection.version
        if prediction := decision.chosen.selection.prediction:
            told["confidence"] = str(prediction.confidence)
    return told
