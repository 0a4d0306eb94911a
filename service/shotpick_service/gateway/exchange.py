"""One request's way through the gateway: admit it, select for it, and relay or answer it."""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from typing import Any

from fastapi import HTTPException
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shotpick import ShotpickError
from shotpick.schema.outcome import Usage
from shotpick_service.answering import Answering
from shotpick_service.fairness import Share
from shotpick_service.gateway import own_replies
from shotpick_service.gateway.apis import APIS, UNCHANGED
from shotpick_service.gateway.incoming import Incoming
from shotpick_service.gateway.options import PREFIX, options_in
from shotpick_service.gateway.preparing import Prepared, Preparer
from shotpick_service.gateway.replies import ReplyReader
from shotpick_service.gateway.upstream import Upstream
from shotpick_service.service import Service
from shotpick_service.web.access import Caller, Need, admit
from shotpick_service.web.limits import too_many_values, unless

logger = logging.getLogger("shotpick.service")

_MOST_OPEN = 2048
_REASON_CHARS = 300
_REFUSALS = (HTTPException, RequestValidationError, ShotpickError, ValueError, RecursionError)


class Gateway:
    """Middleware. It stands outside the limits on bodies, since a large one must pass too."""

    def __init__(self, app: ASGIApp, service: Service, answering: Answering, most: int) -> None:
        """`most` is the size of the largest body that is selected for."""
        self._app, self._service, self._most = app, service, most
        self._settings = settings = service.settings
        self._upstream = Upstream(settings, service.metrics)
        self._preparer = Preparer(service, answering, service.notes)
        self._open = Share(_MOST_OPEN, "too many calls are open")
        self._room = Share(settings.max_inflight_bytes)
        service.at_end.append(self._upstream.close)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope.get("method"), scope.get("path")
        if not ((method == "POST" and path in APIS) or (method, path) in UNCHANGED):
            return await self._app(scope, receive, send)
        scope["route"], scope["trace"].relayed = SimpleNamespace(path_format=path), True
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
            exchange = self._exchange(scope, caller, content, incoming, send)
            await unless(incoming.leaving(), exchange)
        return None

    async def _exchange(
        self, scope: Scope, caller: Caller, content: bytes | None, incoming: Incoming, send: Send
    ) -> None:
        told: dict[str, str] = {}
        prepared = await self._prepared(scope, caller, content, told)
        self._service.metrics.gateway.labels(told["status"]).inc()
        scope["trace"].fields |= {"gateway": told["status"], "reason": told.get("reason")}
        keep = self._keeper(prepared, told) if prepared else None

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = [(PREFIX + name.encode(), value.encode()) for name, value in told.items()]
                message["headers"] = [*message["headers"], *own]
            await send(message)

        if prepared and prepared.answer is not None:
            if keep:
                keep(prepared.answer, Usage())
            reply = own_replies.answer(APIS[scope["path"]], prepared.given, prepared.answer)
            return await reply(scope, None, marked)  # type: ignore[arg-type]
        body = prepared.content if prepared else incoming.pieces() if content is None else content
        del prepared, content  # A stream may stay open for minutes.
        heard: list[ReplyReader] = []
        try:
            with self._service.tracing.calling(scope["trace"], scope["headers"]) as call:
                listen = heard.append if keep else None
                call.status = await self._upstream.relay(scope, call.headers, body, marked, listen)
        finally:
            if keep:
                keep(*(heard[0].result() if heard else (None, None)))

    async def _prepared(
        self, scope: Scope, caller: Caller, content: bytes | None, told: dict[str, str]
    ) -> Prepared | None:
        """Select, and say in `told` how that went. Whatever goes wrong, the request goes on."""
        api, seconds = APIS.get(scope["path"]), self._settings.select_timeout
        try:
            options = options_in(scope["headers"]) if api else {}
            if not api or not options.pop("select", True):
                told["status"] = "passed"
                return None
            if content is None or too_many_values(content):
                raise ValueError("the body is too large to select for")
            async with asyncio.timeout(seconds):
                found = await self._preparer.prepared(api, content, options, caller, scope["trace"])
        except TimeoutError:
            told |= {"status": "timed_out", "reason": f"selection took over {seconds:g} seconds"}
        except Exception as error:
            if not isinstance(error, _REFUSALS):
                logger.exception("selection failed", extra={"fields": scope["trace"].fields})
            told |= {"status": "failed", "reason": json.dumps(_reason(error)[:_REASON_CHARS])[1:-1]}
        else:
            selection = found.chosen.selection
            told["status"] = "selected" if found.answer is None else "answered"
            told |= {"version": selection.version, "shots": str(len(selection.demonstrations))}
            told |= (
                {"confidence": str(selection.prediction.confidence)} if selection.prediction else {}
            )
            return found
        return None

    def _keeper(
        self, prepared: Prepared, told: dict[str, str]
    ) -> Callable[[Any, Usage | None], None] | None:
        """Issue the selection's id, and make the function that records it with the LLM's reply."""
        chosen, request = prepared.chosen, prepared.request
        if not (self._settings.record and request.record):
            return None
        recorder, origin, template = chosen.live.recorder, chosen.origin, chosen.template
        selection_id = told["selection-id"] = recorder.issue(origin)
        # What no LLM saw must not be credited with the score.
        shown = chosen.selection.demonstrations if prepared.answer is None else []
        record = recorder.record(request, shown, template)

        def keep(answer: Any, usage: Usage | None) -> None:
            reply = {"answer": answer, "usage": usage and usage.model_dump()}
            recorder.keep(selection_id, origin.namespace, record | reply)
            if usage:
                recorder.spent(origin, usage)

        return keep


def _reason(error: Exception) -> str:
    """Say why selection failed, in words that hold nothing of the conversation."""
    if isinstance(error, ValidationError | RequestValidationError):
        problem = error.errors()[0]
        place = [part for part in problem["loc"] if part != "body"][:1]
        return ": ".join([*map(str, place), problem["msg"].removeprefix("Value error, ")])
    if isinstance(error, HTTPException):
        return str(error.detail)
    return str(error) if isinstance(error, _REFUSALS) else "unexpected error; see the server's log"
