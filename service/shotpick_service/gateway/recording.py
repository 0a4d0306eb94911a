"""Records one call through the gateway, once its answer is known."""

from contextlib import suppress
from typing import Any

from shotpick.schema.outcome import ReplyUsage
from shotpick.traffic.calls import Question
from shotpick_service.gateway.decision import Decision, GatewayCall
from shotpick_service.service import Service


class Recording:
    """Holds what is to be stored about a call. It keeps no hold on the call's body."""

    def __init__(self, service: Service, call: GatewayCall, decision: Decision) -> None:
        self._calls, self._check, self._chosen = service.calls, decision.check, decision.chosen
        self._call_id = self.id = ""
        """What feedback is to name. Empty if nothing is recorded."""
        self._selection: dict[str, Any] | None = None
        if not service.settings.record:
            return
        if call.options.get("record") is False:
            return
        self._question = Question("", "", "", None, [], {}, learnable=False)
        with suppress(ValueError, TypeError, AttributeError):  # A body that no provider would take.
            self._question = call.question
        self._call_id = self.id = service.calls.new_id(call.namespace)
        self._facts: dict[str, Any] = {"namespace": call.namespace}
        self._facts |= {n: getattr(decision, n) for n in ("status", "selector", "shown", "sampled")}
        self._facts["reason"] = (
            decision.reason if decision.status != "failed" else _brief(decision.reason)
        )
        if (chosen := decision.chosen) and chosen.selection.prediction:
            self._facts["predicted"] = chosen.selection.prediction.output
        if chosen and decision.request:
            recorder = chosen.live.recorder
            self._facts["selection_id"] = self.id = recorder.issue(chosen.origin)
            # What no LLM saw must not be credited with the score.
            shown = chosen.selection.demonstrations if decision.answer is None else []
            self._selection = recorder.record(decision.request, shown, chosen.template)

    @property
    def wants_the_reply(self) -> bool:
        return bool(self.id or self._check)

    def finish(self, answer: Any, usage: ReplyUsage | None, status: int | None) -> None:
        """Store the call with what the LLM answered, or with None if that is not known."""
        agreed = self._check(answer) if self._check and answer is not None else None
        if not self.id:
            return
        facts = self._facts | {"usage": usage, "upstream_status": status, "agreed": agreed}
        self._calls.keep(self._call_id, self._question, answer, facts)
        if (chosen := self._chosen) and self._selection:
            reply = {"answer": answer, "usage": usage and usage.model_dump()}
            chosen.live.recorder.keep(self.id, chosen.origin.namespace, self._selection | reply)
        if chosen and usage:
            chosen.live.recorder.spent(chosen.origin, usage)


def _brief(reason: str | None) -> str:
    """Keep a failure's reason up to where it may quote the call."""
    return (reason or "").partition("'")[0].partition('"')[0][:200]
