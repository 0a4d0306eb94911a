"""The shared store: Redis, with a list of the edits that follow a snapshot."""

import asyncio
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from redis.exceptions import ResponseError

from shotpick_service.edits.log import PAGE, AnotherLogError, Compacted, Edit, StoreError, Tail
from shotpick_service.redis_client import FAILURES, connect

logger = logging.getLogger("shotpick.service")
_TIMEOUT = 2.0
_DURABLE = {"appendonly": "yes", "appendfsync": "always"}
_LATE_WRITE_SECONDS = 1.0
_STAGING_SECONDS = 3600

# Scripts are atomic, and unlike MULTI they can still read when Redis is out of memory.
_COMMON = """
local log, edits, reload, about, stamps, chunks = unpack(KEYS)
local base = redis.call('STRLEN', stamps) / 16
local function stamp(revision)
  if revision < 1 then return '' end
  if revision <= base then
    return redis.call('GETRANGE', stamps, 16 * revision - 16, 16 * revision - 1)
  end
  local edit = redis.call('LINDEX', edits, revision - base - 1)
  return edit and string.sub(edit, 12, 12) .. string.sub(redis.sha1hex(edit), 1, 15) or ''
end
"""
_READ = """
local after = tonumber(ARGV[1])
local first = after - base
local found = first >= 0 and redis.call('LRANGE', edits, first, first + ARGV[2] - 1)
return {redis.call('GET', log), redis.call('GET', reload), base, redis.call('LLEN', edits),
  stamp(after), found or {}}
"""
_APPEND = """
if ARGV[1] ~= '' and redis.call('GET', log) ~= ARGV[1] then return 0 end
local length = redis.call('RPUSH', edits, ARGV[3])
redis.call('SETNX', log, ARGV[2])
return base + length
"""
_CHUNK = """
return redis.call('GET', about) == ARGV[1] and redis.call('LINDEX', chunks, ARGV[2])
"""
_SNAPSHOT = """
return {redis.call('GET', about), redis.call('GET', log), redis.call('GET', stamps),
  redis.call('LLEN', chunks)}
"""
_COMMIT = """
local revision, id = #ARGV[3] / 16, redis.call('GET', log)
local same = id == ARGV[2] and revision >= base and stamp(revision) == string.sub(ARGV[3], -16)
local fits = same or not id
if not fits or redis.call('LLEN', KEYS[7]) ~= tonumber(ARGV[4]) then
  redis.call('DEL', KEYS[7])
  return 0
end
redis.call('DEL', chunks)
if ARGV[4] ~= '0' then
  redis.call('RENAME', KEYS[7], chunks)
  redis.call('PERSIST', chunks)
end
redis.call('LTRIM', edits, revision - base, -1)
redis.call('MSET', log, ARGV[2], about, ARGV[1], stamps, ARGV[3])
return 1
"""


class RedisLog:
    """Its keys never expire, so Redis may evict only `volatile-*`."""

    def __init__(self, url: str, selector: str) -> None:
        self._redis = connect(url, _TIMEOUT)
        self._prefix = f"shotpick:{{{selector}}}:"
        parts = ("log", "edits", "reload", "snapshot", "stamps", "chunks")
        self._keys = [self._prefix + part for part in parts]
        self._checked = False

    def __str__(self) -> str:
        return f"Redis, under {self._prefix}*"

    async def append(self, edit: Edit, log: str | None = None) -> int:
        if revision := await self._run(_APPEND, log or "", uuid.uuid4().hex, edit.encode()):
            return int(revision)
        raise AnotherLogError

    async def read(self, after: int) -> Tail:
        if not self._checked:
            with reachable():
                await self._check_durability()
        log, reload, base, length, stamp, stored = await self._run(_READ, after, PAGE)
        edits = await asyncio.to_thread(list, map(Edit.decode, stored)) if stored else []
        return Tail(
            log and log.decode(),
            base + length,
            edits,
            reload and reload.decode(),
            stamp.decode(),
            base,
        )

    async def snapshot(self) -> Compacted | None:
        name, log, stamps, chunks = await self._run(_SNAPSHOT)
        return Compacted(name.decode(), log.decode(), stamps.decode(), chunks) if name else None

    async def chunk(self, name: str, number: int) -> Edit | None:
        stored = await self._run(_CHUNK, name, number)
        return await asyncio.to_thread(Edit.decode, stored) if stored else None

    async def put_chunk(self, name: str, number: int, stored: str) -> None:
        with reachable():
            steps = self._redis.pipeline()
            steps.rpush(self._prefix + name, stored)
            steps.expire(self._prefix + name, _STAGING_SECONDS)
            await steps.execute()

    async def commit(self, snapshot: Compacted) -> bool:
        about = (snapshot.name, snapshot.log, snapshot.stamps, snapshot.chunks)
        return bool(await self._run(_COMMIT, *about, key=self._prefix + snapshot.name))

    async def scrub(self) -> None:
        """Cached responses hold examples too. Replicas write them behind their responses."""
        await asyncio.sleep(_LATE_WRITE_SECONDS)
        with reachable():
            async for key in self._redis.scan_iter("shotpick:cache:*", 1000):
                await self._redis.unlink(key)
            with suppress(ResponseError):  # It is under way, or a managed server forbids it.
                await self._redis.bgrewriteaof()

    async def _run(self, script: str, *arguments: str | int, key: str | None = None) -> Any:
        keys = [*self._keys, *filter(None, [key])]
        with reachable():
            return await self._redis.eval(_COMMON + script, len(keys), *keys, *arguments)

    async def announce_reload(self, call: str) -> None:
        with reachable():
            await self._redis.set(self._prefix + "reload", call)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _check_durability(self) -> None:
        with suppress(ResponseError):  # Managed servers often forbid CONFIG.
            config = await self._redis.config_get("append*", "maxmemory-policy")
            evicts = str(config.get("maxmemory-policy")).startswith("allkeys")
            if evicts or any(config.get(name) != value for name, value in _DURABLE.items()):
                logger.warning(
                    "this Redis can lose acknowledged edits; set appendonly yes, "
                    "appendfsync always and maxmemory-policy volatile-lru"
                )
        self._checked = True


@contextmanager
def reachable() -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        # Redis's own errors can quote the command, and so an example.
        detail = str(error).rpartition("caused error: ")[2][:200] or type(error).__name__
        raise StoreError(f"Redis is unavailable ({detail})") from None
