"""Finds the selector that takes a call. A call that none takes passes untouched."""

import asyncio

from shotpick.conversations.turns import SYSTEM_ROLES, text_of
from shotpick.prompts.template import Template
from shotpick.values.tools import as_tools, tool_names
from shotpick_service.answering import Answering
from shotpick_service.gateway.adding import Adding
from shotpick_service.gateway.decision import Decision, GatewayCall
from shotpick_service.gateway.learned import LearnedCalls
from shotpick_service.service import Service

_NO_SELECTOR = "no selector is served; run shotpick learn on the recorded calls"
_OTHER_KIND = "the call is of no learned kind; run shotpick learn again to have it taken"
_NOT_TAKEN = (
    "no selector takes this call; name one in X-Shotpick-Selector, or serve with --every-call"
)


class Taking:
    """Finds the selector that takes a call, by asking each in turn, the learned ones first."""

    def __init__(self, service: Service, answering: Answering) -> None:
        self._service, self._settings = service, service.settings
        self._learned, self._adding = LearnedCalls(service, answering), Adding(service, answering)

    async def decide(self, call: GatewayCall) -> Decision:
        """Decide on a call. It raises if there is anything about it that selection cannot take."""
        named = "selector" in call.options
        every = self._service.selectors.values()
        served = [self._service.find(call.options["selector"])] if named else [*every]
        others = [live for live in served if not live.now.base.manifest.learned]
        for live in (live for live in served if live.now.base.manifest.learned):
            async with asyncio.timeout(self._settings.select_timeout):
                if found := await self._learned.decide(call, live):
                    return found
        decision = Decision(
            reason=_NOT_TAKEN if others else _OTHER_KIND if served else _NO_SELECTOR
        )
        for live in others:
            template = live.now.base.manifest.template
            if named or self._settings.every_call or _offers_its_tools(call, template):
                return await self._adding.decide(call, live, unnamed=False)
        for live in others:
            if _has_no_other_task(call, live.now.base.manifest.template):
                decision = await self._adding.decide(call, live, unnamed=True)
                if decision.selector:
                    break
        return decision


def _offers_its_tools(call: GatewayCall, template: Template) -> bool:
    """Tell whether a call is by the agent whose log a pool is: they share half of their tools."""
    if not template.is_agent:
        return False
    brought = (
        turn.get("tools") for turn in call.messages if turn.get("type") == "additional_tools"
    )
    given = [
        tool for own in [call.body.get("tools"), *brought] if isinstance(own, list) for tool in own
    ]
    offered, own = {*tool_names(as_tools(given, strict=False))}, {*tool_names(template.tools)}
    return bool(offered) and 2 * len(offered & own) >= min(len(offered), len(own))


def _has_no_other_task(call: GatewayCall, template: Template) -> bool:
    """Tell whether a call has no system prompt, or only the pool's own instruction."""
    said = (text_of(turn).strip() for turn in call.messages if turn.get("role") in SYSTEM_ROLES)
    return not template.is_agent and all(
        text in ("", template.instruction.strip()) for text in said
    )
