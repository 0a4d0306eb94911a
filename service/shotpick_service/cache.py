"""Cached picks: in this process, or shared through Redis. No entry holds a caller's text."""

import asyncio
import hashlib
import time
from collections import Counter, OrderedDict
from typing import Any, NamedTuple, Protocol

from shotpick import __version__
from shotpick_service.live.served import Served
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.stores.errors import StoreError
from shotpick_service.stores.redis import RedisLink
from shotpick_service.web.schemas import SelectRequest

_LARGEST_ENTRY = 256 * 1024
_BOOKKEEPING = 400  # Bytes that an entry is charged beyond its body.
_REDIS_TIMEOUT = 0.1
_REDIS_PAUSE = 2.0
_MOST_UNWRITTEN = 256
_LATE_WRITE_SECONDS = 1.0
_NAMESPACE_PART = 4  # In Redis, a namespace may write this part of --cache-megabytes.


class CacheKey(NamedTuple):
    """Names a cached response, and whose it is."""

    namespace: str
    name: str


def cache_key(now: Served, request: SelectRequest, version: str | None = None) -> CacheKey:
    """Hash all that a response depends on, so that nothing ever needs invalidating."""
    manifest, namespace = now.base.manifest, request.namespace or ""
    state = (
        __version__,
        "picks",
        now.base.key_maker,
        manifest.checksum,
        version or manifest.version,
    )
    options = request.model_dump_json(
        exclude={"selector", "min_revision", "unit", "version", "record"}
    )
    text = f"{state}{now.last_edits(namespace)}{options}"
    return CacheKey(namespace, _prefix(now.base.name, namespace) + _hashed(text, 20))


def _prefix(selector: str, namespace: str | None) -> str:
    own = "" if namespace is None else f"{_hashed(namespace, 6)}:"
    return f"shotpick:cache:{selector}:{own}"


def _hashed(text: str, size: int) -> str:
    return hashlib.blake2b(text.encode(), digest_size=size).hexdigest()


class Cache(Protocol):
    """A cache of responses, in this process or in Redis."""

    async def get(self, key: CacheKey) -> bytes | None: ...

    def put(self, key: CacheKey, body: bytes) -> None: ...

    async def forget(self, selector: str, namespace: str | None) -> None:
        """Drop a namespace's entries, or with None all of a selector's."""

    async def close(self) -> None: ...


class MemoryCache:
    """A cache of responses in this process.

    When it is full, the namespace that holds the most loses its least recently used entry.
    """

    def __init__(self, megabytes: int) -> None:
        self._free = megabytes << 20
        self._entries: dict[str, OrderedDict[str, bytes]] = {}
        self._sizes: Counter[str] = Counter()

    async def get(self, key: CacheKey) -> bytes | None:
        own = self._entries.get(key.namespace)
        if not (own and key.name in own):
            return None
        own.move_to_end(key.name)
        return own[key.name]

    def put(self, key: CacheKey, body: bytes) -> None:
        if key.name in self._entries.get(key.namespace, ()):
            self._drop(key.namespace, key.name)
        if len(body) > _LARGEST_ENTRY:
            return
        self._entries.setdefault(key.namespace, OrderedDict())[key.name] = body
        self._count(key.namespace, len(body) + _BOOKKEEPING)
        while self._free < 0:
            largest = max(self._sizes, key=self._sizes.__getitem__)
            self._drop(largest, next(iter(self._entries[largest])))

    async def forget(self, selector: str, namespace: str | None) -> None:
        prefix = _prefix(selector, namespace)
        for owner, own in list(self._entries.items()):
            for name in [name for name in own if name.startswith(prefix)]:
                self._drop(owner, name)

    async def close(self) -> None:
        """Do nothing, since it holds no connection."""

    def _drop(self, namespace: str, name: str) -> None:
        self._count(namespace, -len(self._entries[namespace].pop(name)) - _BOOKKEEPING)
        if not self._entries[namespace]:
            del self._entries[namespace], self._sizes[namespace]

    def _count(self, namespace: str, size: int) -> None:
        self._sizes[namespace] += size
        self._free -= size


class RedisCache:
    """A cache of responses that all replicas share.

    A failure is a miss, and pauses the cache. Writes happen behind the response.
    """

    def __init__(self, url: str, ttl: int, megabytes: int, metrics: Metrics) -> None:
        self._redis, self._patient = RedisLink(url, _REDIS_TIMEOUT), RedisLink(url)
        # No request waits for a write.
        self._writing = RedisLink(url, _LATE_WRITE_SECONDS * 0.8)
        self._ttl, self._metrics = ttl, metrics
        self._quota = (megabytes << 20) // _NAMESPACE_PART
        self._written: Counter[str] = Counter()
        self._paused_until = self._counted_since = 0.0
        self._unwritten: dict[str, bytes] = {}
        self._writer: asyncio.Task[None] | None = None

    async def get(self, key: CacheKey) -> bytes | None:
        if time.monotonic() < self._paused_until:
            return None
        try:
            return self._unwritten.get(key.name) or await self._redis.run(lambda r: r.get(key.name))
        except StoreError:
            self._pause()
            return None

    def put(self, key: CacheKey, body: bytes) -> None:
        fits = len(body) <= _LARGEST_ENTRY and len(self._unwritten) < _MOST_UNWRITTEN
        if fits and time.monotonic() >= self._paused_until and self._charge(key.namespace, body):
            self._unwritten[key.name] = body
            if self._writer is None or self._writer.done():
                self._writer = asyncio.create_task(self._write())

    async def forget(self, selector: str, namespace: str | None) -> None:
        await asyncio.sleep(_LATE_WRITE_SECONDS)  # Other replicas write behind their responses.
        await self._patient.unlink_matching(f"{_prefix(selector, namespace)}*")

    async def close(self) -> None:
        if self._writer:
            await self._writer
        for link in (self._redis, self._writing, self._patient):
            await link.close()

    def _charge(self, namespace: str, body: bytes) -> bool:
        """Count an entry. Return False once a namespace has written its quota for this TTL."""
        if time.monotonic() > self._counted_since + self._ttl:
            self._counted_since, self._written = time.monotonic(), Counter()
        self._written[namespace] += len(body) + _BOOKKEEPING
        return not namespace or self._written[namespace] <= self._quota

    async def _write(self) -> None:
        async def write(redis: Any) -> None:
            steps = redis.pipeline(transaction=False)
            for key, body in entries.items():
                steps.set(key, body, ex=self._ttl)
            await steps.execute()

        while entries := dict(self._unwritten):
            try:
                await self._writing.run(write)
            except StoreError:
                self._pause()
            for key, body in entries.items():
                if self._unwritten[key] is body:
                    del self._unwritten[key]

    def _pause(self) -> None:
        self._paused_until = time.monotonic() + _REDIS_PAUSE
        self._metrics.errors.labels("cache").inc()
