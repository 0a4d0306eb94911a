"""The shared store: Redis, with a list of the edits that follow a snapshot."""

import asyncio
import logging
import uuid
from contextlib import suppress
from typing import Any

from redis.exceptions import ResponseError

from shotpick_service.edits.log import PAGE, Edit, Position, Snapshot, Tail
from shotpick_service.pages import PAGE_BYTES
from shotpick_service.stores.redis import RedisLink

logger = logging.getLogger("shotpick.service")
_DURABLE = {"appendonly": "yes", "appendfsync": "always"}
_STAGING_SECONDS = 3600

_COMMON = """
local log, edits, about, stamps, chunks, staged = unpack(KEYS)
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
local length, found, size = redis.call('LLEN', edits), {}, 0
for at = after - base, after >= base and math.min(length, after - base + ARGV[2]) - 1 or -1e9 do
  table.insert(found, redis.call('LINDEX', edits, at))
  size = size + #found[#found]
  if size >= tonumber(ARGV[3]) then break end
end
return {redis.call('GET', log), base, length, stamp(after), found}
"""
_APPEND = """
local seen, namespace = tonumber(ARGV[3]), ARGV[5]
if seen then
  if seen < base or stamp(seen) ~= ARGV[4] then return false end
  for at = seen - base, redis.call('LLEN', edits) - 1 do
    local other = redis.call('LINDEX', edits, at):match('^{"format": %d, "namespace": "([^"]+)"')
    if not other or other == namespace then return false end
  end
end
local length = redis.call('RPUSH', edits, ARGV[2])
redis.call('SETNX', log, ARGV[1])
return base + length
"""
_CHUNK = """
return redis.call('GET', about) == ARGV[1] and redis.call('LINDEX', chunks, ARGV[2])
"""
_PUT_CHUNK = """
redis.call('RPUSH', staged, ARGV[1])
redis.call('EXPIRE', staged, ARGV[2])
"""
_SNAPSHOT = """
return {redis.call('GET', about), redis.call('GET', log), redis.call('GET', stamps),
  redis.call('LLEN', chunks)}
"""
_COMMIT = """
local revision, id = #ARGV[3] / 16, redis.call('GET', log)
local same = id == ARGV[2] and revision >= base and stamp(revision) == string.sub(ARGV[3], -16)
local fits = same or not id
if not fits or redis.call('LLEN', staged) ~= tonumber(ARGV[4]) then
  redis.call('DEL', staged)
  return 0
end
redis.call('DEL', chunks)
if ARGV[4] ~= '0' then
  redis.call('RENAME', staged, chunks)
  redis.call('PERSIST', chunks)
end
redis.call('LTRIM', edits, revision - base, -1)
redis.call('MSET', log, ARGV[2], about, ARGV[1], stamps, ARGV[3])
return 1
"""


class RedisLog:
    """A log of edits in Redis. Its keys never expire, so Redis may evict only `volatile-*`."""

    def __init__(self, url: str, selector: str) -> None:
        self._redis, self._prefix = RedisLink(url), f"shotpick:{{{selector}}}:"
        parts = ("log", "edits", "snapshot", "stamps", "chunks")
        self._keys = [self._prefix + part for part in parts]
        self._checked = False

    def __str__(self) -> str:
        return f"Redis, under {self._prefix}*"

    async def append(self, edit: Edit, seen: Position | None = None) -> int | None:
        condition = (seen.revision, seen.stamp, edit.namespace) if seen else ()
        stored = await asyncio.to_thread(edit.encode)
        revision: int | None = await self._run(_APPEND, uuid.uuid4().hex, stored, *condition)
        return revision or None

    async def read(self, after: int) -> Tail:
        if not self._checked:
            await self._redis.run(_check_durability)
            self._checked = True
        log, base, length, stamp, stored = await self._run(_READ, after, PAGE, PAGE_BYTES)
        edits = await asyncio.to_thread(list, map(Edit.decode, stored)) if stored else []
        return Tail(log and log.decode(), base + length, edits, stamp.decode(), base)

    async def snapshot(self) -> Snapshot | None:
        name, log, stamps, chunks = await self._run(_SNAPSHOT)
        return Snapshot(name.decode(), log.decode(), stamps.decode(), chunks) if name else None

    async def chunk(self, name: str, number: int) -> Edit | None:
        stored = await self._run(_CHUNK, name, number)
        return await asyncio.to_thread(Edit.decode, stored) if stored else None

    async def put_chunk(self, name: str, number: int, stored: str) -> None:
        await self._run(_PUT_CHUNK, stored, _STAGING_SECONDS, staged=name)

    async def commit(self, snapshot: Snapshot) -> bool:
        about = (snapshot.name, snapshot.log, snapshot.stamps, snapshot.chunks)
        return bool(await self._run(_COMMIT, *about, staged=snapshot.name))

    async def scrub(self) -> None:
        await self._redis.scrub()

    async def close(self) -> None:
        await self._redis.close()

    async def _run(self, script: str, *arguments: str | int, staged: str | None = None) -> Any:
        keys = [*self._keys, *([self._prefix + staged] if staged else [])]
        return await self._redis.script(_COMMON + script, keys, *arguments)


async def _check_durability(redis: Any) -> None:
    with suppress(ResponseError):  # Managed servers often forbid CONFIG.
        config = await redis.config_get("append*", "maxmemory-policy")
        evicts = str(config.get("maxmemory-policy")).startswith("allkeys")
        if evicts or any(config.get(name) != value for name, value in _DURABLE.items()):
            logger.warning(
                "this Redis can lose acknowledged edits; set appendonly yes, "
                "appendfsync always and maxmemory-policy volatile-lru"
            )
