"""Remembers which examples each turn of a conversation got, so that its prefix stays the same.

Only ids are kept, under hashes. What is forgotten is worked out again from the messages.
"""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from cachetools import TTLCache

from shotpick.conversations.turns import Message
from shotpick.values import digest
from shotpick_service.settings import ServerSettings
from shotpick_service.stores.errors import StoreError
from shotpick_service.stores.redis import RedisLink

_MOST_CHOICES = 100_000
_REDIS_SECONDS, _PAUSE_SECONDS = 0.5, 2.0
_MOVING = ("cache_control", "prompt_cache_breakpoint")
_READ = """
local found = {}
for i, key in ipairs(KEYS) do found[i] = redis.call('GETEX', key, 'EX', ARGV[1]) end
return found
"""
_WRITE = "for i, key in ipairs(KEYS) do redis.call('SET', key, ARGV[i + 1], 'EX', ARGV[1]) end"

Choices = dict[str, list[str]]


class ChoiceMemory:
    """Keeps choices in this process, and in Redis for the other replicas. It never raises."""

    def __init__(self, settings: ServerSettings) -> None:
        self._seconds, self._paused_until = settings.cache_ttl, 0.0
        self._own: TTLCache[str, list[str]] = TTLCache(_MOST_CHOICES, settings.cache_ttl)
        self._redis = RedisLink(settings.redis, _REDIS_SECONDS) if settings.redis else None

    async def recall(self, keys: Sequence[str]) -> Choices:
        """Look choices up, and let each last as if it were new."""
        stored = await self._in_redis(_READ, keys) or [None] * len(keys)
        shared = {key: json.loads(ids) for key, ids in zip(keys, stored, strict=True) if ids}
        own = {
            key: ids
            for key in keys
            if key not in shared and (ids := self._own.get(key)) is not None
        }
        self._own.update(shared)
        await self.keep(own)
        return shared | own

    async def keep(self, choices: Mapping[str, list[str]]) -> None:
        """Store choices. The conversation's next step may reach another replica at once."""
        self._own.update(choices)
        await self._in_redis(_WRITE, [*choices], *map(json.dumps, choices.values()))

    async def close(self) -> None:
        if self._redis:
            await self._redis.close()

    async def _in_redis(self, script: str, keys: Sequence[str], *values: str) -> Any:
        if self._redis and keys and time.monotonic() >= self._paused_until:
            with suppress(StoreError):
                return await self._redis.script(script, [*keys], self._seconds, *values)
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
        return None


def keys_of(
    selector: str, scope: Any, messages: Sequence[Message], places: Sequence[int]
) -> list[str]:
    """Name the choice for each of these turns by the `scope` and all the messages up to it."""
    chained, keys, done = hashlib.blake2b(digest(_unmarked(scope)), digest_size=20), [], 0
    for place in places:
        for message in messages[done : place + 1]:
            content = message.get("content")
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            chained.update(digest(_unmarked(message | {"content": parts})))
        keys.append(f"shotpick:choices:{{{selector}}}:{chained.hexdigest()}")
        done = place + 1
    return keys


def _unmarked(value: Any) -> Any:
    """Drop the cache marks, which callers move from step to step."""
    if isinstance(value, dict):
        return {name: _unmarked(item) for name, item in value.items() if name not in _MOVING}
    return [*map(_unmarked, value)] if isinstance(value, list) else value
