"""Cached responses: in this process, or shared through Redis."""

import asyncio
import hashlib
import time
from typing import Protocol

from cachetools import LRUCache

from shotpick import __version__
from shotpick_service.live import Snapshot
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.redis_client import FAILURES, connect
from shotpick_service.web.schemas import SelectRequest

_LARGEST_ENTRY = 256 * 1024
_REDIS_TIMEOUT = 0.1
_REDIS_PAUSE = 2.0
_MOST_UNWRITTEN = 256


def cache_key(now: Snapshot, request: SelectRequest, version: str | None = None) -> str:
    """Everything that a response depends on, so that nothing ever needs invalidating."""
    selector = now.selector
    state = (
        __version__,
        selector.name,
        selector.manifest.version,
        version or selector.manifest.version,
        now.ledger.log,
        now.ledger.revision,
        now.ledger.stamp,
    )
    options = request.model_dump_json(
        exclude={"selector", "min_revision", "unit", "version", "record"}
    )
    return (
        "shotpick:cache:"
        + hashlib.blake2b(f"{state}{options}".encode(), digest_size=20).hexdigest()
    )


class Cache(Protocol):
    async def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, body: bytes) -> None: ...

    async def close(self) -> None: ...


class MemoryCache:
    def __init__(self, megabytes: int) -> None:
        # Each entry is also charged for its key and its bookkeeping.
        self._entries = LRUCache[str, bytes](megabytes << 20, lambda body: len(body) + 400)

    async def get(self, key: str) -> bytes | None:
        return self._entries.get(key)

    def put(self, key: str, body: bytes) -> None:
        if len(body) <= _LARGEST_ENTRY:
            self._entries[key] = body

    async def close(self) -> None:
        self._entries.clear()


class RedisCache:
    """A failure is a miss, and pauses the cache. Writes happen behind the response."""

    def __init__(self, url: str, ttl: int, metrics: Metrics) -> None:
        self._redis, self._ttl, self._metrics = connect(url, _REDIS_TIMEOUT), ttl, metrics
        self._paused_until = 0.0
        self._unwritten: dict[str, bytes] = {}
        self._writer: asyncio.Task[None] | None = None

    async def get(self, key: str) -> bytes | None:
        if time.monotonic() < self._paused_until:
            return None
        try:
            body = self._unwritten.get(key) or await self._redis.get(key)
        except FAILURES:
            self._pause()
            return None
        return body if isinstance(body, bytes) else None

    def put(self, key: str, body: bytes) -> None:
        fits = len(body) <= _LARGEST_ENTRY and len(self._unwritten) < _MOST_UNWRITTEN
        if fits and time.monotonic() >= self._paused_until:
            self._unwritten[key] = body
            if self._writer is None or self._writer.done():
                self._writer = asyncio.create_task(self._write())

    async def close(self) -> None:
        if self._writer:
            await self._writer
        await self._redis.aclose()

    async def _write(self) -> None:
        while entries := dict(self._unwritten):
            steps = self._redis.pipeline(transaction=False)
            for key, body in entries.items():
                steps.set(key, body, ex=self._ttl)
            try:
                await steps.execute()
            except FAILURES:
                self._pause()
            for key in entries:
                del self._unwritten[key]

    def _pause(self) -> None:
        self._paused_until = time.monotonic() + _REDIS_PAUSE
        self._metrics.errors.labels("cache").inc()
