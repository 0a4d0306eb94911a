"""Remembers the notes that were added to each conversation, to send them again unchanged.

A note is found by a hash of the messages before it. Once the reply to it has come back in a later
request, it is kept under a hash that includes that reply, which tells equal openings apart.
"""

import hashlib
import json
from collections.abc import Sequence
from itertools import accumulate

from shotpick.schema.conversation import Message
from shotpick_service.cache import Cache, CacheKey, key_in

_MOST_STEPS = 256


class Notes:
    """The notes of one request's conversation."""

    def __init__(self, selector: str, namespace: str, messages: Sequence[Message]) -> None:
        self._selector, self._namespace, self._messages = selector, namespace, messages
        self._hashes = [*accumulate(messages, _chained, initial=b"")]
        self._replies = [
            place
            for place in range(1, len(messages))
            if _is_reply(messages[place]) and not _is_reply(messages[place - 1])
        ][:_MOST_STEPS]

    async def restored(self, cache: Cache) -> list[Message]:
        """Return the conversation with each earlier note where it stood."""
        keys = [self._key(place, known) for place in self._replies for known in (1, 0)]
        found, messages = await cache.get_many(keys), [*self._messages]
        for i, place in reversed([*enumerate(self._replies)]):
            settled, latest = found[2 * i : 2 * i + 2]
            if settled is None:
                cache.put(keys[2 * i], settled := latest or b"null")
            if text := json.loads(settled):
                messages.insert(place, {"role": "user", "content": text})
        return messages

    def keep(self, cache: Cache, text: str | None) -> None:
        """Remember the note that follows the conversation as it now stands."""
        cache.put(self._key(len(self._messages), 0), json.dumps(text).encode())

    def _key(self, place: int, replies: int) -> CacheKey:
        name = f"note {place} {self._hashes[place + replies].hex()}"
        return key_in(self._selector, self._namespace, name)


def _is_reply(message: Message) -> bool:
    """Tell what the model wrote. In the Responses API, its calls and thoughts have no role."""
    if role := message.get("role"):
        return bool(role == "assistant")
    return not str(message.get("type")).endswith(("_output", "_response"))


def _chained(before: bytes, message: Message) -> bytes:
    """Hash a message. Callers move their cache marks from step to step, so those do not count."""
    content = message.get("content")
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if isinstance(parts, list):
        parts = [part | {"cache_control": 0} if isinstance(part, dict) else part for part in parts]
    text = json.dumps(message | {"content": parts, "cache_control": 0}, sort_keys=True)
    return hashlib.blake2b(before + text.encode(), digest_size=20).digest()
