"""Serves a call of a learned kind: it skips the LLM, or gives a cheaper model examples."""

import random
from typing import Any

from shotpick import Demonstration
from shotpick.conversations.placing import Additions
from shotpick.learning.certifying import sureness
from shotpick.prompts.formats import as_turns
from shotpick.prompts.template import Template
from shotpick.schema.selection import as_example
from shotpick.traffic.answers import label_in, same_label, written
from shotpick.traffic.kinds import Learned
from shotpick.traffic.outlines import MaskedText, masked_system, restored
from shotpick.traffic.records import harmless_for
from shotpick_service.answering import Answering
from shotpick_service.gateway.decision import Decision, GatewayCall
from shotpick_service.gateway.options import GatewayRequest
from shotpick_service.live_selector import LiveSelector
from shotpick_service.service import Service

_UNSURE = "the prediction is not sure enough"
_SKIPPING_OFF = "this is the model that taught the selector; to skip it, serve with --skip-llm"


class LearnedCalls:
    """Serves the bundles that `shotpick learn` built."""

    def __init__(self, service: Service, answering: Answering) -> None:
        self._service, self._answering = service, answering

    async def decide(self, call: GatewayCall, live: LiveSelector) -> Decision | None:
        """Decide on a call. Return None if it is not of this selector's kind."""
        selector, question = live.now.selector, call.question
        learned, template = selector.manifest.learned, selector.model.template
        if not (learned and question.learnable):
            return None
        if (question.frame, call.namespace) != (learned.kind.frame, learned.namespace):
            return None
        harmless = harmless_for(question.schema, question.tools, template.keep)
        system = masked_system(question.system, harmless).outline(learned.key)
        if system.skeleton != learned.kind.system.skeleton:
            return None
        asked = MaskedText(question.asked, harmless)
        if not (query := learned.query_in(system, asked.outline(learned.key))):
            return None
        query = restored(query, asked.values) if template.values == "kept" else query
        request = GatewayRequest(query=query, selector=live.name, version=selector.manifest.version)
        if learned.model and question.model != learned.model:
            chosen = await self._answering.chosen(request, call.caller, call.trace)
            shown = chosen.selection.demonstrations
            body = call.with_additions(_examples(call, learned, template, asked, shown))
            return Decision(
                "selected", None, live.name, body, chosen=chosen, shown=[one.id for one in shown]
            )
        return await self._skipped(call, live, request)

    async def _skipped(
        self, call: GatewayCall, live: LiveSelector, request: GatewayRequest
    ) -> Decision:
        selector, skipping = live.now.selector, self._service.skipping.get(live.name)
        learned, least = (
            selector.manifest.learned,
            skipping.threshold(selector) if skipping else _SKIPPING_OFF,
        )
        if isinstance(least, str) or not (skipping and learned and call.question.plain):
            return Decision(reason=str(least), selector=live.name)
        # It is drawn before the confidence is known, so that the checks are a uniform sample.
        sampled = random.random() < self._service.settings.check_share
        request.max_shots, request.namespace = 0, None
        chosen = await self._answering.chosen(
            request, call.caller._replace(role="reader", namespace=""), call.trace
        )
        decision = Decision(reason=_UNSURE, selector=live.name, chosen=chosen, sampled=sampled)
        found = chosen.selection.prediction
        if not found or sureness(chosen.selection) < least or live.now.selector is not selector:
            return decision

        def check(answer: Any) -> bool:
            skipping.checked(
                learned, agrees := same_label(label_in(answer, learned.field), found.output)
            )
            return agrees

        if sampled:
            decision.status, decision.reason, decision.check = "checked", None, check
        else:
            decision.status, decision.reason = "answered", None
            decision.answer = written(found.output, learned.field)
        return decision


def _examples(
    call: GatewayCall,
    learned: Learned,
    template: Template,
    asked: MaskedText,
    shown: list[Demonstration],
) -> Additions:
    """Write examples as turns, each in the caller's own template and with its answer's JSON."""
    outline = asked.outline(learned.key)
    end = len(outline.skeleton) - len(learned.kind.after.skeleton)
    before = restored(outline.text(0, len(learned.kind.before.skeleton)), asked.values)
    after = restored(outline.text(end), asked.values)
    examples = [learned.as_called(as_example(one), before, after) for one in shown]
    fields = {
        "messages": call.messages,
        "parallel_calls": call.body.get("parallel_tool_calls") is not False,
    }
    return Additions(
        "",
        as_turns(template, GatewayRequest.model_validate(fields), examples, 0, call.api.format),
        {},
    )
