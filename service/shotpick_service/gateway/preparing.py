"""Selects for a provider's request, and writes the body that goes on to the upstream."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from shotpick import Selection
from shotpick.prompts.formats import Additions, additions, uses_note
from shotpick.schema.conversation import SYSTEM_ROLES
from shotpick.schema.tools import as_tools, tool_names
from shotpick.schema.values import as_text
from shotpick_service.answering import Answering, Chosen
from shotpick_service.cache import Cache
from shotpick_service.gateway.apis import Api, Body
from shotpick_service.gateway.notes import Notes
from shotpick_service.gateway.options import is_continued, select_request
from shotpick_service.monitoring.tracing import Trace
from shotpick_service.service import Service
from shotpick_service.web.access import Caller
from shotpick_service.web.limits import SMALL_BODY
from shotpick_service.web.schemas import SelectRequest

T = TypeVar("T")

# With any of these, the caller wants more than a label as plain text.
_NOT_PLAIN = (
    "tools",
    "functions",
    "logprobs",
    "audio",
    "background",
    "output_config",
    "output_format",
)


@dataclass(frozen=True)
class Prepared:
    given: Body
    content: bytes
    """The body for the upstream."""
    request: SelectRequest
    chosen: Chosen
    answer: str | None
    """The label to reply with, if the LLM is to be skipped."""


class Preparer:
    def __init__(self, service: Service, answering: Answering, notes: Cache) -> None:
        self._service, self._answering, self._notes = service, answering, notes

    async def prepared(
        self, api: Api, content: bytes, options: dict[str, Any], caller: Caller, trace: Trace
    ) -> Prepared:
        """Raise if there is anything about the request that selection cannot take."""

        async def worked(work: Callable[[], T]) -> T:
            return work() if len(content) <= SMALL_BODY else await asyncio.to_thread(work)

        body = await worked(lambda: json.loads(content))
        if not isinstance(body, dict):
            raise ValueError("the body is not a JSON object")
        live, messages = self._service.find(options.get("selector")), api.messages(body)
        template, namespace = (
            live.now.base.manifest.template,
            caller.within(options.get("namespace")),
        )
        if continued := is_continued(body):
            # The provider keeps what is sent, and turns would seem to be its own.
            options = {"placement": "note"} | options
        noting, notes = uses_note(template, options.get("placement")), None
        if noting and not continued:
            notes = await worked(lambda: Notes(live.name, namespace, messages))
            messages = await notes.restored(self._notes)
        request = await worked(lambda: select_request(api, body, messages, options))
        chosen = await self._answering.chosen(request, caller, trace)
        added = additions(chosen.template, request, chosen.selection)
        if notes:
            notes.keep(self._notes, added.note)
        changed = _with_examples(api, body, messages if noting else None, added)
        if "max_tools" in options and chosen.selection.tools_left_out:
            changed["tools"] = _fewer_tools(body, chosen.selection)
        written = await worked(lambda: json.dumps(changed, separators=(",", ":")).encode())
        return Prepared(body, written, request, chosen, self._sure_answer(body, request, chosen))

    def _sure_answer(self, body: Body, request: SelectRequest, chosen: Chosen) -> str | None:
        """Answer only what the confidence was calibrated on: one question, of text alone."""
        least, found = self._service.settings.skip_llm_above, chosen.selection.prediction
        if least is None or not found or found.confidence < least or chosen.template.tools:
            return None
        turns = [turn for turn in request.messages or () if turn.get("role") not in SYSTEM_ROLES]
        parts = turns[0]["content"] if isinstance(turns[0].get("content"), list) else []
        text = body.get("text") if isinstance(body.get("text"), dict) else {}
        formats = (body.get("response_format"), (text or {}).get("format"))
        plain = (
            len(turns) == 1
            and (chosen.template.images or all("text" in part for part in parts))
            and all(format in (None, {"type": "text"}) for format in formats)
            and body.get("n") in (None, 1)
            and not (
                any(map(body.get, _NOT_PLAIN)) or is_continued(body) or chosen.selection.truncated
            )
        )
        return as_text(found.output) if plain else None


def _with_examples(api: Api, body: Body, noted: list[Any] | None, added: Additions) -> Body:
    if noted is None:
        return api.with_turns(body, added.turns, added.instruction)
    note = [{"role": "user", "content": added.note}] if added.note else []
    return body | {api.conversation: [*noted, *note]}


def _fewer_tools(body: Body, selection: Selection) -> list[Any]:
    """Keep the caller's own definitions of the likeliest tools, and of any that it insists on."""
    kept, insisted = (
        {*tool_names(as_tools(selection.tools or []))},
        as_text([body.get("tool_choice")]),
    )
    return [
        tool
        for tool in body["tools"]
        if all(name in kept or f'"{name}"' in insisted for name in tool_names(as_tools([tool])))
    ]
