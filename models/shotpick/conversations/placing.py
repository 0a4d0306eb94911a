"""Puts additions into a caller's messages, and leaves all else as it came."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from shotpick.conversations.turns import SYSTEM_ROLES, Message, text_of
from shotpick.conversations.writing import message, with_text

MOST_CACHE_MARKS = 4


class Additions(NamedTuple):
    """All that a selection adds to a conversation."""

    instruction: str
    """For the end of the system's text."""
    turns: list[Message]
    """Examples that stand before the conversation, in its provider's form."""
    inline: Mapping[int, str]
    """Text that opens a user's turn, by the turn's index."""
    note: str = ""
    """A user's turn that follows the conversation."""


def placed(messages: Sequence[Message], added: Additions) -> tuple[list[Message], list[Message]]:
    """Return the system's opening turns, and the rest of the conversation, with the additions."""
    own = [_opened(m, added.inline[i]) if i in added.inline else m for i, m in enumerate(messages)]
    system = [*takewhile(lambda turn: turn.get("role") in SYSTEM_ROLES and "content" in turn, own)]
    note = [message("user", added.note)] if added.note else []
    return instructed(system, added.instruction), [*added.turns, *own[len(system) :], *note]


def instructed(system: list[Message], instruction: str) -> list[Message]:
    """Add an instruction to the last of the system's turns, unless one holds it already."""
    if not instruction or any(instruction in text_of(turn) for turn in system):
        return system
    if not system:
        return [message("system", instruction)]
    return [*system[:-1], with_text(system[-1], after=instruction)]


def can_be_followed(messages: Sequence[Message]) -> bool:
    """Tell whether a note may follow. After a prefill or a paused turn, it may not."""
    last = messages[-1]
    return last.get("role") in ("user", "tool") or str(last.get("type")).endswith("_output")


def cache_marks(value: Any) -> Iterator[dict[str, Any]]:
    """Yield Anthropic's cache marks, in order, from tools, system blocks or messages."""
    if isinstance(value, dict):
        yield from cache_marks(value.get("content"))
        if isinstance(mark := value.get("cache_control"), dict):
            yield mark
    elif isinstance(value, list):
        for item in value:
            yield from cache_marks(item)


def has_room_for_a_mark(tools: Any, messages: Sequence[Message]) -> bool:
    """Tell whether a cache mark may go first: not a fifth, nor before a longer one."""
    later = cache_marks([turn for turn in messages if turn.get("role") not in SYSTEM_ROLES])
    count = len([*cache_marks([tools, [*messages]])])
    return count < MOST_CACHE_MARKS and all(mark.get("ttl", "5m") == "5m" for mark in later)


def _opened(turn: Message, text: str) -> Message:
    """Put text before a turn's own. It joins the first part, since to a provider's cache a text
    and a list of one part are the same, and callers switch between them to move a cache mark.
    """
    if isinstance(content := turn["content"], str):
        return turn | {"content": f"{text}\n\n{content}"}
    first = next((i for i, part in enumerate(content) if isinstance(part.get("text"), str)), None)
    if first is None:
        return with_text(turn, before=text)
    joined = content[first] | {"text": f"{text}\n\n{content[first]['text']}"}
    return turn | {"content": [*content[:first], joined, *content[first + 1 :]]}
