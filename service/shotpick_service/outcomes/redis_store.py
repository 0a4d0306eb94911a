"""Outcomes in Redis. Only records expire by themselves, so only they can be evicted.

| key, after the prefix | holds |
|---|---|
| `records:ID` | a record |
| `recorded:NAMESPACE` | a list of "START END ID", where the numbers count the records' bytes |
| `feedback`, `proposals`, `scores`, `sizes` | hashes by id |
| `feedback:order`, `proposals:order` | sorted sets of "NAMESPACE ID" |
| `recording` | the set of namespaces that have records |
| `usage`, `erased` | hashes by namespace |
| `tally:SCOPE` | a hash by "NAME FIELD" |
| `format`, `traffic` and other settings | text |
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shotpick_service.outcomes.selection_id import Provenance
from shotpick_service.outcomes.store import (
    FORMAT,
    LATEST_BYTES,
    FeedbackRows,
    RecordPage,
    SelectionRow,
    Table,
    Tally,
    Written,
    unnamed,
)
from shotpick_service.pages import PAGE_BYTES
from shotpick_service.settings import ServerSettings
from shotpick_service.stores.redis import RedisLink

_AT_ONCE = 500
_COMMON = f"""
local at = KEYS[1]
local format = tonumber(redis.call('GET', at .. 'format') or 1)
if format > {FORMAT} then
  return redis.error_reply('its outcomes have format ' .. format .. '; upgrade Shotpick')
end
local function writing()
  if format < {FORMAT} then redis.call('SET', at .. 'format', {FORMAT}) end
end
local function erased(id, namespace)
  local marks = redis.call('HMGET', at .. 'erased', namespace, '{unnamed(None)}')
  local time = tonumber(id:sub(1, 11), 16)
  return time < tonumber(marks[1] or '0', 16) or time < tonumber(marks[2] or '0', 16)
end
local function resize(namespace, id, size)
  local change = size - (redis.call('HGET', at .. 'sizes', id) or 0)
  if size > 0 then redis.call('HSET', at .. 'sizes', id, size)
  else redis.call('HDEL', at .. 'sizes', id) end
  if redis.call('HINCRBY', at .. 'usage', namespace, change) <= 0 then
    redis.call('HDEL', at .. 'usage', namespace)
  end
end
"""
_RECORDS = """
local list, hashed, seconds = at .. 'recorded:' .. ARGV[1], ARGV[2], ARGV[3]
local most, room = tonumber(ARGV[4]), tonumber(ARGV[5])
local stop = tonumber((redis.call('LINDEX', list, -1) or '0 0'):match('^%d+ (%d+)'))
for i = 6, #ARGV, 2 do
  if not erased(ARGV[i], hashed) then
    redis.call('SET', at .. 'records:' .. ARGV[i], ARGV[i + 1], 'EX', seconds)
    redis.call('RPUSH', list, string.format('%d %d %s', stop, stop + #ARGV[i + 1], ARGV[i]))
    stop = stop + #ARGV[i + 1]
  end
end
for length = redis.call('LLEN', list), 1, -1 do
  local start, id = redis.call('LINDEX', list, 0):match('^(%d+) %d+ (.*)')
  if length <= most and stop - start <= room then break end
  redis.call('LPOP', list)
  redis.call('DEL', at .. 'records:' .. id)
end
redis.call('EXPIRE', list, seconds)
redis.call('SADD', at .. 'recording', ARGV[1])
redis.call('EXPIRE', at .. 'recording', seconds)
"""
_COUNT = """
if redis.call('SET', at .. 'counted:' .. ARGV[1], 1, 'NX', 'EX', 3600) then
  for i = 2, #ARGV, 3 do
    redis.call('HINCRBY', at .. 'tally:' .. ARGV[i], ARGV[i + 1] .. ' selections', ARGV[i + 2])
  end
end
"""
_FEEDBACK = """
local id, namespace, hashed, score, row, proposal, expected, room = unpack(ARGV)
local member, stored = namespace .. ' ' .. id, redis.call('HGET', at .. 'feedback', id)
if erased(id, hashed) then return 'erased' end
if (stored and redis.sha1hex(stored) or '') ~= expected then return 'changed' end
local used = tonumber(redis.call('HGET', at .. 'usage', namespace) or 0)
if room ~= '' and used >= tonumber(room) then return 'full' end
local old = redis.call('HGET', at .. 'scores', id)
redis.call('HSET', at .. 'feedback', id, row)
writing()
redis.call('HSET', at .. 'scores', id, score)
redis.call('ZADD', at .. 'feedback:order', 0, member)
redis.call('DEL', at .. 'records:' .. id)
resize(namespace, id, #row + #proposal + 5 * #member)
for i = 9, #ARGV, 2 do
  local tally, name, before = at .. 'tally:' .. ARGV[i], ARGV[i + 1], tonumber(old or 0)
  redis.call('HINCRBY', tally, name .. ' feedback', old and 0 or 1)
  redis.call('HINCRBYFLOAT', tally, name .. ' total', score - before)
  redis.call('HINCRBYFLOAT', tally, name .. ' squares', score * score - before * before)
end
redis.call('HDEL', at .. 'proposals', id)
redis.call('ZREM', at .. 'proposals:order', member)
if proposal ~= '' then
  redis.call('HSET', at .. 'proposals', id, proposal)
  redis.call('ZADD', at .. 'proposals:order', 0, member)
end
return 'stored'
"""
# "!" sorts just after the space.
_PAGE = """
local name, namespace, found, size = at .. ARGV[1], ARGV[2], {}, 0
local from, to = '(' .. namespace .. ' ' .. ARGV[3], '(' .. namespace .. '!'
local members = redis.call('ZRANGEBYLEX', name .. ':order', from, to, 'LIMIT', 0, ARGV[4])
for _, member in ipairs(members) do
  local id = member:sub(#namespace + 2)
  local row = redis.call('HGET', name, id)
  table.insert(found, {id, row})
  size = size + #row
  if size >= tonumber(ARGV[5]) then break end
end
return found
"""
_LATEST = """
local listed, found, size = redis.call('LRANGE', at .. 'recorded:' .. ARGV[1], -ARGV[2], -1), {}, 0
for i = #listed, 1, -1 do
  local row = redis.call('GET', at .. 'records:' .. listed[i]:match('%S+$'))
  size = size + #(row or '')
  if size > tonumber(ARGV[3]) then break end
  if row then table.insert(found, row) end
end
return found
"""
# A cursor is a record's START. They ascend along the list, so its place is found by bisection.
_BEFORE = """
local list, found, size, last = at .. 'recorded:' .. ARGV[1], {}, 0, false
local low, high, cursor = 0, redis.call('LLEN', list), tonumber(ARGV[2])
while cursor and low < high do
  local middle = math.floor((low + high) / 2)
  if tonumber(redis.call('LINDEX', list, middle):match('^%d+')) < cursor then low = middle + 1
  else high = middle end
end
local listed = high > 0 and redis.call('LRANGE', list, math.max(0, high - ARGV[3]), high - 1) or {}
for i = #listed, 1, -1 do
  local row = redis.call('GET', at .. 'records:' .. listed[i]:match('%S+$'))
  if row then table.insert(found, row) end
  size, last = size + #(row or ''), listed[i]:match('^%d+')
  if size >= tonumber(ARGV[4]) then break end
end
return {found, last}
"""
_REMOVE = """
for _, member in ipairs(ARGV) do
  local namespace, id = member:match('^(%S*) (.*)')
  for _, name in ipairs({'feedback', 'proposals'}) do
    redis.call('HDEL', at .. name, id)
    redis.call('ZREM', at .. name .. ':order', member)
  end
  redis.call('HDEL', at .. 'scores', id)
  resize(namespace, id, 0)
end
"""
_NAMESPACES = """
local found, from = {}, '-'
while true do
  local next = redis.call('ZRANGEBYLEX', at .. 'feedback:order', from, '+', 'LIMIT', 0, 1)[1]
  if not next then return found end
  table.insert(found, next:match('^%S*'))
  from = '(' .. found[#found] .. '!'
end
"""
_SETTING = "return redis.call('GET', at .. ARGV[1])"
_PUT_SETTING = """
local key, value, expected = at .. ARGV[1], ARGV[2], ARGV[3]
if (redis.call('GET', key) or '') ~= expected then return 0 end
if value == '' then redis.call('DEL', key) else redis.call('SET', key, value) end
writing()
return 1
"""


class RedisStore:
    """Stores outcomes in Redis.

    An `OutcomeStore`. Keys of format 1 are read where they lie, so the prefix keeps its 1.
    """

    def __init__(self, url: str, selector: str, settings: ServerSettings) -> None:
        self._redis, self._settings = RedisLink(url), settings
        self._at = f"shotpick:{{{selector}}}:outcomes1:"

    async def put_records(self, records: Sequence[SelectionRow]) -> None:
        groups, settings = defaultdict[str, list[str | bytes]](list), self._settings
        for record in records:
            groups[record.namespace] += [record.id, record.row]

        async def put(redis: Any) -> None:
            steps, seconds = redis.pipeline(transaction=False), max(1, round(settings.kept_seconds))
            for name, own in groups.items():
                head = name, unnamed(name), seconds, settings.record_limit
                for start in range(0, len(own), _AT_ONCE):
                    rest = settings.outcome_bytes(name), *own[start : start + _AT_ONCE]
                    steps.eval(_COMMON + _RECORDS, 1, self._at, *head, *rest)
            await steps.execute()

        await self._redis.run(put)

    async def count(self, batch: str, selections: Mapping[Provenance, int]) -> None:
        counts = [(*tally, n) for origin, n in selections.items() for tally in origin.tallies]
        await self._run(_COUNT, batch, *(part for count in counts for part in count))

    async def put_feedback(
        self, rows: FeedbackRows, instead_of: str | None, *, charged: bool = True
    ) -> Written:
        id, origin, score, outcome, proposal = rows
        expected = instead_of and hashlib.sha1(instead_of.encode(), usedforsecurity=False)
        written: bytes = await self._run(
            _FEEDBACK,
            *(id, origin.namespace, unnamed(origin.namespace), score, outcome, proposal or ""),
            expected.hexdigest() if expected else "",
            self._settings.outcome_bytes(origin.namespace) if charged else "",
            *(part for tally in origin.tallies for part in tally),
        )
        return written.decode()  # type: ignore[return-value]

    async def get(self, table: Table, id: str) -> str | None:
        if table == "records":
            return await self.setting(f"records:{id}")
        return _text(await self._redis.run(lambda redis: redis.hget(self._at + table, id)))

    async def page(self, table: Table, namespace: str, after: str, limit: int) -> dict[str, str]:
        found = await self._run(_PAGE, table, namespace, after, limit, PAGE_BYTES)
        return {id.decode(): row.decode() for id, row in found}

    async def latest_records(self, namespace: str, limit: int) -> list[str]:
        return [row.decode() for row in await self._run(_LATEST, namespace, limit, LATEST_BYTES)]

    async def records_before(self, namespace: str, cursor: str, limit: int) -> RecordPage:
        rows, *last = await self._run(_BEFORE, namespace, cursor, limit, PAGE_BYTES)
        return RecordPage([row.decode() for row in rows], _text(last[0]) if last else None)

    async def recording_namespaces(self) -> list[str]:
        names = await self._redis.run(lambda redis: redis.smembers(f"{self._at}recording"))
        return [name.decode() for name in names]

    async def drop_tallies(self, scope: str, names: Sequence[str]) -> None:
        fields = [f"{name} {field}" for name in names for field in Tally._fields]
        await self._redis.run(lambda redis: redis.hdel(f"{self._at}tally:{scope}", *fields))

    async def namespaces(self) -> list[str]:
        return [name.decode() for name in await self._run(_NAMESPACES)]

    async def tallies(self, scope: str) -> dict[str, Tally]:
        stored = await self._redis.run(lambda redis: redis.hgetall(f"{self._at}tally:{scope}"))
        fields: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in stored.items():
            name, _, field = key.decode().rpartition(" ")
            fields[name][field] = type(Tally._field_defaults[field])(value)
        return {name: Tally(**counts) for name, counts in fields.items()}

    async def setting(self, name: str) -> str | None:
        return _text(await self._run(_SETTING, name))

    async def put_setting(self, name: str, value: str | None, instead_of: str | None) -> bool:
        return bool(await self._run(_PUT_SETTING, name, value or "", instead_of or ""))

    async def expire(self, before: str) -> None:
        await self._remove_feedback(lambda namespace, id: id < before)

    async def erase(self, namespace: str | None, before: str) -> bool:
        async def erase(redis: Any) -> int:
            count = 0
            async for key in redis.scan_iter(f"{self._at}*", 1000):
                kind, _, name = key.decode().removeprefix(self._at).partition(":")
                if kind == "records" and (origin := Provenance.of(name)):
                    name = origin.namespace
                if kind in ("records", "recorded", "tally") and namespace in (None, name):
                    count += await redis.unlink(key)
            listed = f"{self._at}recording"
            await (redis.unlink(listed) if namespace is None else redis.srem(listed, namespace))
            return count

        await self._redis.run(lambda r: r.hset(f"{self._at}erased", unnamed(namespace), before))
        removed = await self._remove_feedback(lambda own, id: namespace in (None, own))
        return bool(await self._redis.run(erase) or removed)

    async def scrub(self) -> None:
        await self._redis.scrub()

    async def close(self) -> None:
        await self._redis.close()

    async def _remove_feedback(self, goes: Callable[[str, str], bool]) -> int:
        """Remove the feedback for whose namespace and id `goes` is true, and count it."""
        cursor, count = None, 0
        while cursor != 0:
            cursor, members = await self._redis.run(
                lambda r, at=cursor or 0: r.zscan(f"{self._at}feedback:order", at, count=_AT_ONCE)  # type: ignore[misc]
            )
            if going := [member for member, _ in members if goes(*member.decode().split(" ", 1))]:
                await self._run(_REMOVE, *going)
                count += len(going)
        return count

    async def _run(self, script: str, *arguments: object) -> Any:
        return await self._redis.script(_COMMON + script, [self._at], *arguments)


def _text(stored: bytes | None) -> str | None:
    return stored.decode() if stored else None
