"""Where each provider's API keeps a request's conversation and the schema of its answer."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from shotpick.conversations.placing import MOST_CACHE_MARKS, Additions, cache_marks, placed
from shotpick.conversations.turns import Message

Body = dict[str, Any]


@dataclass(frozen=True)
class Api:
    """One of the three APIs that the gateway speaks."""

    format: Literal["messages", "anthropic", "responses"]
    """Its name in `/select`."""
    conversation: str
    """The field that has the messages."""
    system: str | None = None
    """The field of the system's text, unless that is among the messages."""

    def messages(self, body: Body) -> list[Message]:
        """Return a request's messages. A system's text that stands apart becomes the first."""
        given = body.get(self.conversation)
        if isinstance(given, str) and self.format == "responses":
            given = [{"role": "user", "content": given}]
        if not (isinstance(given, list) and all(isinstance(one, dict) for one in given)):
            raise ValueError(f"{self.conversation} is not a list of messages")
        said = self.system and body.get(self.system)
        return [{"role": "system", "content": said}, *given] if said else given

    def with_additions(self, body: Body, added: Additions) -> Body:
        """Return a request with the additions, whose indexes are those of `messages`."""
        system, rest = placed(self.messages(body), added)
        if self.system and system and (body.get(self.system) or self.format == "anthropic"):
            return body | {self.system: system[0]["content"], self.conversation: system[1:] + rest}
        return body | {self.conversation: system + rest}

    def broken_rules(self, body: Body) -> set[str]:
        """Name the providers' rules that a request breaks, of those that additions could break."""
        messages, broken = self.messages(body), set()
        marks = [*cache_marks([body.get("tools"), messages, body | {"content": None}])]
        if len(marks) > MOST_CACHE_MARKS:
            broken.add("it has too many cache marks")
        if (hours := [mark.get("ttl") == "1h" for mark in marks]) != sorted(hours, reverse=True):
            broken.add("a short cache mark stands before a long one")
        for before, turn in pairwise(messages):
            parts = before.get("content") if isinstance(before.get("content"), list) else []
            calls = before.get("tool_calls") or any(
                p.get("type") == "tool_use" for p in parts or ()
            )
            if calls and not _opens_with_a_result(turn):
                broken.add("a call is not followed by its result")
        return broken


def _opens_with_a_result(turn: Message) -> bool:
    match turn:
        case {"role": "tool"} | {"content": [{"type": "tool_result"}, *_]}:
            return True
    return False


def is_continued(body: Body) -> bool:
    """Tell whether the provider holds the earlier part of the conversation."""
    return bool(body.get("previous_response_id") or body.get("conversation"))


CHAT = Api("messages", "messages")
RESPONSES = Api("responses", "input", "instructions")
ANTHROPIC = Api("anthropic", "messages", "system")
