"""Where each provider's API keeps a request's conversation, and how examples go into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from shotpick.prompts.messages import with_text
from shotpick.schema.conversation import SYSTEM_ROLES, Message

Body = dict[str, Any]


@dataclass(frozen=True)
class Api:
    format: Literal["messages", "anthropic", "responses"]
    """Its name in `/select`."""
    conversation: str
    system: str | None = None
    """The field of the system's text, unless that is among the messages."""

    def messages(self, body: Body) -> list[Message]:
        given = body.get(self.conversation)
        if isinstance(given, str) and self.format == "responses":
            return [{"role": "user", "content": given}]
        if not (isinstance(given, list) and all(isinstance(one, dict) for one in given)):
            raise ValueError(f"{self.conversation} is not a list of messages")
        return given

    def opening(self, body: Body) -> list[Message]:
        """Write a system's text that stands apart as the message that `/select` expects."""
        said = self.system and body.get(self.system)
        return [{"role": "system", "content": said}] if said else []

    def with_turns(self, body: Body, turns: Sequence[Message], instruction: str) -> Body:
        """Put example turns after the system's messages, and the instruction at its text's end."""
        given = self.messages(body)
        count = next((i for i, m in enumerate(given) if m.get("role") not in SYSTEM_ROLES), 0)
        system, changed = given[:count], {}
        if instruction and self.system:
            (said,) = self.opening(body) or [None]  # type: ignore[list-item]
            changed[self.system] = (
                with_text(said, after=instruction)["content"] if said else instruction
            )
        elif instruction and system:
            system = [*system[:-1], with_text(system[-1], after=instruction)]
        elif instruction:
            system = [{"role": "system", "content": instruction}]
        return body | changed | {self.conversation: [*system, *turns, *given[count:]]}


APIS = {
    "/v1/chat/completions": Api("messages", "messages"),
    "/v1/responses": Api("responses", "input", "instructions"),
    "/v1/messages": Api("anthropic", "messages", "system"),
}
UNCHANGED = {
    ("GET", "/v1/models"),
    ("POST", "/v1/embeddings"),
    ("POST", "/v1/messages/count_tokens"),
}
"""What an application's SDK also calls. No other route of the upstream can be reached."""
