"""Adds a selector's examples to a call's conversation, the same ones at every later step."""

import asyncio
from typing import Any

from shotpick import Selection
from shotpick.conversations.apis import Body, is_continued
from shotpick.conversations.asking import task_of
from shotpick.conversations.placing import MOST_CACHE_MARKS, cache_marks
from shotpick.learning.certifying import sureness
from shotpick.limits import MAX_TOOLS
from shotpick.prompts.formats import additions
from shotpick.traffic.answers import fits, only_field, written
from shotpick.values import as_text
from shotpick.values.tools import as_tools, tool_names
from shotpick_service.answering import Answering
from shotpick_service.gateway.decision import Decision, GatewayCall
from shotpick_service.gateway.failures import failed
from shotpick_service.gateway.memory import ChoiceMemory, keys_of
from shotpick_service.gateway.options import GatewayRequest
from shotpick_service.live_selector import LiveSelector
from shotpick_service.service import Service

_LONG_CONVERSATION = 16  # Messages. From here on, reading them would hold up the event loop.
_HELD = "the provider holds the conversation, so it cannot be seen whether it has examples"
_UNLIKE = (
    "the query does not resemble the pool; to take it, name the selector in X-Shotpick-Selector"
)


class Adding:
    """Serves the calls that a bundle takes which `shotpick learn` did not build."""

    def __init__(self, service: Service, answering: Answering) -> None:
        self._settings, self._answering = service.settings, answering
        self._memory = ChoiceMemory(service.settings)
        service.at_end.append(self._memory.close)

    async def decide(self, call: GatewayCall, live: LiveSelector, *, unnamed: bool) -> Decision:
        """Choose the examples. If that fails, earlier turns still get those that they had."""
        if is_continued(call.body):
            return Decision(reason=_HELD)
        if len(call.messages) < _LONG_CONVERSATION:
            request, keys = _request(call, live, unnamed)
        else:
            request, keys = await asyncio.to_thread(_request, call, live, unnamed)
        if not (keys or live.now.base.manifest.template.images):
            return Decision(reason="no user turn has text that examples could be added to")
        cut_key = f"{keys[task.place]}:tools" if (task := task_of(request.asks)) else ""
        known = await self._memory.recall(
            [*keys.values(), *[cut_key] * ("max_tools" in call.options)]
        )
        request.settled = {place: known[key] for place, key in keys.items() if key in known}
        if self._starts_afresh(call, live, request):
            request.settled.pop(len(call.messages) - 1, None)
        decision, body, new = Decision("selected", selector=live.name), call.body, {}
        view = live.now.view(call.namespace)
        try:
            async with asyncio.timeout(self._settings.select_timeout):
                if task and "max_tools" in call.options:
                    if cut_key not in known:
                        new[cut_key] = await self._likeliest_tools(call, request, task.place)
                    body = _with_only(call, (known | new)[cut_key])
                    request = _with_tools(request, body)
                decision.chosen = await self._answering.chosen(request, call.caller, call.trace)
            selection, template = decision.chosen.selection, decision.chosen.template
        except Exception as error:
            decision = failed(error, call.trace, self._settings)
            decision.selector, template = live.name, view.model.template
            if task and "max_tools" in call.options and cut_key not in known | new:
                new[cut_key] = tool_names(request.functions or ())
            body = _with_only(call, (known | new)[cut_key]) if cut_key in known | new else body
            selection = await asyncio.to_thread(view.recall, _with_tools(request, body))
        for place in keys.keys() - request.settled.keys():
            new[keys[place]] = [one.id for one in selection.demonstrations if one.turn == place]
        await self._memory.keep(new)
        if unnamed and decision.chosen and not selection.demonstrations:
            return Decision(reason=_UNLIKE)
        decision.request = request if decision.chosen else None
        if answer := self._sure_answer(call, request, selection):
            decision.status, decision.answer = "answered", answer
        elif selection.demonstrations:
            decision.shown = [one.id for one in selection.demonstrations]
            decision.body = call.with_additions(
                additions(template, request, selection.demonstrations), body
            )
        elif body is not call.body:
            decision.body = body
        return decision

    def _starts_afresh(
        self, call: GatewayCall, live: LiveSelector, request: GatewayRequest
    ) -> bool:
        """Tell whether the last turn gets a new choice, even if an equal turn has had one.

        A single query must follow every edit. So must any turn, once one of its examples is gone.
        """
        view, ids = live.now.view(call.namespace), request.settled.get(len(call.messages) - 1, [])
        single = len(request.asks) == 1 and not (call.body.get("tools") or view.model.template.chat)
        return single or len(view.pool.rows_of(ids)) < len(ids)

    async def _likeliest_tools(
        self, call: GatewayCall, request: GatewayRequest, task: int
    ) -> list[str]:
        """Choose the tools by the turn that asks for the task, so that later steps get the same."""
        fields = {"messages": call.messages[: task + 1], "max_shots": 0, "format": request.format}
        fields |= {"tools": request.tools, "selector": request.selector, "unit": request.unit}
        opening = GatewayRequest.model_validate(call.options | fields)
        kept = (await self._answering.chosen(opening, call.caller, call.trace)).selection.tools
        return tool_names(as_tools(kept) if kept else request.functions or ())

    def _sure_answer(
        self, call: GatewayCall, request: GatewayRequest, selection: Selection
    ) -> str | None:
        """Answer only what the confidence is about: one question, asked of this selector."""
        least, found = self._settings.skip_llm_above, selection.prediction
        if not (least and found and "selector" in call.options and sureness(selection) >= least):
            return None
        question = call.question
        fields = (name for name in question.others if not name.startswith("x-"))
        if not question.learnable or question.tools or any(fields) or request.earlier:
            return None
        if question.schema is None:
            return as_text(found.output)
        return (
            written(found.output, only_field(question.schema))
            if fits(found.output, question.schema)
            else None
        )


def _request(
    call: GatewayCall, live: LiveSelector, unnamed: bool
) -> tuple[GatewayRequest, dict[int, str]]:
    """Make the request for a selection, and name the choice of each turn that may get examples."""
    body, tools = call.body, call.body.get("tools") or []
    fields: dict[str, Any] = {
        "messages": call.messages,
        "format": call.api.format,
        "tools": _readable(tools),
        "parallel_calls": body.get("parallel_tool_calls") is not False,
        "selector": live.name,
        "max_tools": MAX_TOOLS,
        "unnamed": unnamed,
    }
    request = GatewayRequest.model_validate(call.options | fields)
    if len([*cache_marks([tools, call.messages, body | {"content": None}])]) >= MOST_CACHE_MARKS:
        request.cache = False
    places = [ask.place for ask in request.asks]
    keys = keys_of(live.name, [call.namespace, call.options, tools], call.messages, places)
    request.unit = request.unit or (keys[0][-40:] if keys else None)
    return request, dict(zip(places, keys, strict=True))


def _readable(tools: Any) -> Any:
    """Pass over the tools that cannot be read. Their examples are then not shown."""
    return [*as_tools(tools, strict=False)] if isinstance(tools, list) and tools else []


def _with_tools(request: GatewayRequest, body: Body) -> GatewayRequest:
    changed = request.model_copy(update={"tools": _readable(body.get("tools"))})
    vars(changed).pop("functions", None)
    return changed


def _with_only(call: GatewayCall, names: list[str]) -> Body:
    """Keep the caller's own definitions of these tools, and of any that the request refers to."""
    spoken = as_text(
        [call.body.get("tool_choice"), [m for m in call.messages if m.get("role") != "system"]]
    )

    def is_kept(tool: Any) -> bool:
        own = tool_names(as_tools([tool], strict=False))
        return (
            not own
            or tool.get("defer_loading")
            or any(n in names or f'"{n}"' in spoken for n in own)
        )

    return (
        call.body | {"tools": [*filter(is_kept, tools)]}
        if (tools := call.body.get("tools"))
        else call.body
    )
