"""A call that has reached the gateway, and what is to be done with it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shotpick.conversations.apis import Api, Body
from shotpick.conversations.placing import Additions
from shotpick.conversations.turns import Message
from shotpick.traffic.calls import Question
from shotpick_service.answering import Chosen
from shotpick_service.gateway.options import GatewayRequest
from shotpick_service.monitoring.tracing import Trace
from shotpick_service.web.access import Caller

_ROUTING = ("selector", "namespace", "unit", "record", "select")
"""The options that change nothing about what a call asks."""


@dataclass(frozen=True)
class GatewayCall:
    """A provider's request, with who sent it and Shotpick's own options."""

    api: Api
    body: Body
    options: dict[str, Any]
    caller: Caller
    namespace: str
    trace: Trace
    deployment: str | None = None
    """The model, where the path names it."""

    @cached_property
    def messages(self) -> list[Message]:
        return self.api.messages(self.body)

    @cached_property
    def question(self) -> Question:
        asking = {
            f"x-{name}": value for name, value in self.options.items() if name not in _ROUTING
        }
        return Question.of(
            self.api, self.body | ({"model": self.deployment} if self.deployment else {}), asking
        )

    def with_additions(self, added: Additions, body: Body | None = None) -> Body:
        """Return the body with these additions. `ValueError` names a rule that it would break."""
        changed = self.api.with_additions(body or self.body, added)
        if broken := self.api.broken_rules(changed) - self.api.broken_rules(self.body):
            raise ValueError(f"examples cannot be added safely: {min(broken)}")
        return changed


@dataclass
class Decision:
    """What the gateway does with one call. By default, it passes untouched."""

    status: str = "passed"
    reason: str | None = None
    selector: str | None = None
    body: Body | None = None
    """What goes to the upstream in place of the caller's own body."""
    answer: str | None = None
    """What the gateway replies itself."""
    chosen: Chosen | None = None
    shown: list[str] = field(default_factory=list)
    request: GatewayRequest | None = None
    """Given if the selector is to record the selection too, for its own feedback."""
    sampled: bool = True
    """Whether it would have reached the LLM whatever its confidence."""
    check: Callable[[Any], bool] | None = None
    """Is to be given the LLM's answer, and tells whether that agrees with the prediction."""
