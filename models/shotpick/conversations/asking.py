"""Finds the user turns of a conversation that may ask for a task, and what the user typed."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from shotpick.conversations.reading import BLOCK, is_note
from shotpick.conversations.turns import text_of

_MOST_ASKS = 32
_FROM_A_HARNESS = re.compile(
    r"(?s)<(?=[\w-]{0,40}(?:reminder|environment|instructions|ide_|additional_data|user_info|rules))"
    r"([\w-]{1,60})>.*?(?:</\1>|\Z)"
)
_SMALL_TALK = frozenset(
    """
    hi hiya hello hey heya yo howdy greetings good morning afternoon evening day there team again
    thanks thank you thx please yes yeah yep no nope ok okay sure great fine bye goodbye
    how are is it going anyone anybody i i'm me can could would need some a have quick question help
    hola buenas buenos días tardes gracias bonjour bonsoir salut merci hallo guten tag morgen danke
    ciao buongiorno grazie olá oi obrigado привет здравствуйте спасибо
    你好 您好 谢谢 こんにちは 안녕하세요
    """.split()  # noqa: SIM905
)


class Ask(NamedTuple):
    """A user's turn that examples can be added to."""

    place: int
    """Its index among the messages."""
    text: str
    """What the user typed."""
    held: str = ""
    """The examples that it holds already, if the caller kept them."""

    @property
    def is_small_talk(self) -> bool:
        """Whether it only greets, thanks or agrees, and so names no task."""
        words = re.findall(r"[\w']+", self.text[:200].lower().replace("\u2019", "'"))
        return len(self.text) < 200 and _SMALL_TALK.issuperset(words)


def asks_in(messages: Sequence[Any]) -> list[Ask]:
    """List a conversation's first user turns that have text. One with a tool's result is none."""
    asks: list[Ask] = []
    for place, message in enumerate(messages):
        content = message.get("content") if message.get("role") == "user" else None
        parts = content if isinstance(content, list) else []
        if not content or is_note(message) or any(p.get("type") == "tool_result" for p in parts):
            continue
        held = BLOCK.match(said := text_of(message))
        if text := typed(said):
            asks.append(Ask(place, text, held[0] if held else ""))
    return asks[:_MOST_ASKS]


def task_of(asks: Sequence[Ask]) -> Ask | None:
    """Return the first turn that is more than a greeting."""
    return next((ask for ask in asks if not ask.is_small_talk), None)


def typed(text: str) -> str:
    """Take out of a user's turn the tagged blocks that Shotpick or an agent's harness put there."""
    return _FROM_A_HARNESS.sub("", BLOCK.sub("", text, 1)).strip() if "<" in text else text.strip()
