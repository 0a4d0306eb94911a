"""Outcomes in Redis. Only records expire by themselves, so only they can be evicted."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from redis.exceptions import ResponseError

from shotpick_service.edits.redis_log import reachable
from shotpick_service.outcomes.store import FORMAT, Record, Table, Tally
from shotpick_service.outcomes.ticket import Ticket
from shotpick_service.redis_client import connect

_TIMEOUT = 2.0
_AT_ONCE = 500

# Each script gets the keys' prefix. `<table>` is a hash by id, and `<table>:order` a sorted set of
# "<namespace> <id>". `tally:<scope>` is a hash by "<version> <field>".
_RECORDS = """
local at, seconds, most = KEYS[1], ARGV[1], tonumber(ARGV[2])
for i = 3, #ARGV, 2 do
  redis.call('SET', at .. 'records:' .. ARGV[i], ARGV[i + 1], 'EX', seconds)
  if redis.call('RPUSH', at .. 'recorded', ARGV[i]) > most then
    redis.call('DEL', at .. 'records:' .. redis.call('LPOP', at .. 'recorded'))
  end
end
redis.call('EXPIRE', at .. 'recorded', seconds)
"""
_FEEDBACK = """
local at, id, member, version, score, row, proposal = KEYS[1], unpack(ARGV)
local old = redis.call('HGET', at .. 'scores', id)
redis.call('HSET', at .. 'feedback', id, row)
redis.call('HSET', at .. 'scores', id, score)
redis.call('ZADD', at .. 'feedback:order', 0, member)
for i = 7, #ARGV do
  local tally, before = at .. 'tally:' .. ARGV[i], tonumber(old or 0)
  redis.call('HINCRBY', tally, version .. ' feedback', old and 0 or 1)
  redis.call('HINCRBYFLOAT', tally, version .. ' total', score - before)
  redis.call('HINCRBYFLOAT', tally, version .. ' squares', score * score - before * before)
end
redis.call('HDEL', at .. 'proposals', id)
redis.call('ZREM', at .. 'proposals:order', member)
if proposal ~= '' then
  redis.call('HSET', at .. 'proposals', id, proposal)
  redis.call('ZADD', at .. 'proposals:order', 0, member)
end
"""
_TRAFFIC = """
local key = KEYS[1] .. 'traffic'
if ARGV[2] == '' or redis.call('GET', key) == ARGV[2] then redis.call('SET', key, ARGV[1]) end
"""


class RedisStore:
    def __init__(self, url: str, selector: str, most_records: int, seconds: float) -> None:
        self._redis: Any = connect(url, _TIMEOUT)
        self._at = f"shotpick:{{{selector}}}:outcomes{FORMAT}:"
        self._limits = max(1, round(seconds)), most_records

    async def put_records(self, records: Sequence[Record], counts: Mapping[Ticket, int]) -> None:
        steps = self._redis.pipeline(transaction=False)
        for start in range(0, len(records), _AT_ONCE):
            pairs = (part for r in records[start : start + _AT_ONCE] for part in (r.id, r.row))
            steps.eval(_RECORDS, 1, self._at, *self._limits, *pairs)
        for ticket, count in counts.items():
            for scope in ticket.scopes:
                steps.hincrby(f"{self._at}tally:{scope}", f"{ticket.version} selections", count)
        with reachable():
            await steps.execute()

    async def put_feedback(
        self, id: str, ticket: Ticket, score: float, row: str, proposal: str | None
    ) -> None:
        values = id, f"{ticket.namespace} {id}", ticket.version, score, row, proposal or ""
        with reachable():
            await self._redis.eval(_FEEDBACK, 1, self._at, *values, *ticket.scopes)

    async def get(self, table: Table, id: str) -> str | None:
        with reachable():
            if table == "records":
                return _text(await self._redis.get(f"{self._at}records:{id}"))
            return _text(await self._redis.hget(self._at + table, id))

    async def page(self, table: Table, namespace: str, after: str, limit: int) -> dict[str, str]:
        with reachable():
            span = f"({namespace} {after}", f"({namespace}!"  # "!" sorts just after the space.
            members = await self._redis.zrangebylex(f"{self._at}{table}:order", *span, 0, limit)
            ids = [member.decode().partition(" ")[2] for member in members]
            rows = await self._redis.hmget(self._at + table, ids) if ids else []
        return {id: row.decode() for id, row in zip(ids, rows, strict=True) if row}

    async def remove_proposal(self, id: str, namespace: str) -> None:
        with reachable():
            await self._remove([(namespace, id)], "proposals")

    async def tallies(self, scope: str) -> dict[str, Tally]:
        with reachable():
            stored = await self._redis.hgetall(f"{self._at}tally:{scope}")
        fields: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in stored.items():
            version, _, name = key.decode().rpartition(" ")
            fields[version][name] = type(Tally._field_defaults[name])(value)
        return {version: Tally(**counts) for version, counts in fields.items()}

    async def traffic(self) -> str | None:
        with reachable():
            return _text(await self._redis.get(self._at + "traffic"))

    async def put_traffic(self, row: str, *, instead_of: str | None = None) -> None:
        with reachable():
            await self._redis.eval(_TRAFFIC, 1, self._at, row, instead_of or "")

    async def expire(self, before: str) -> None:
        await self._remove_feedback(lambda namespace, id: id < before)

    async def purge(self, namespace: str | None) -> None:
        await self._remove_feedback(lambda own, id: namespace in (None, own))
        with reachable():
            async for key in self._redis.scan_iter(f"{self._at}records:*", _AT_ONCE):
                ticket = Ticket.of(key.decode().rpartition(":")[2])
                if ticket and namespace in (None, ticket.namespace):
                    await self._redis.unlink(key)
            scopes = "*" if namespace is None else namespace
            async for key in self._redis.scan_iter(f"{self._at}tally:{scopes}", _AT_ONCE):
                await self._redis.unlink(key)
            with suppress(ResponseError):  # It is under way, or a managed server forbids it.
                await self._redis.bgrewriteaof()

    async def close(self) -> None:
        await self._redis.aclose()

    async def _remove_feedback(self, goes: Callable[[str, str], bool]) -> None:
        cursor, order = None, f"{self._at}feedback:order"
        with reachable():
            while cursor != 0:
                cursor, members = await self._redis.zscan(order, cursor or 0, count=_AT_ONCE)
                rows = [member.decode().split(" ", 1) for member, _ in members]
                await self._remove(
                    [row for row in rows if goes(*row)], "feedback", "proposals", "scores"
                )

    async def _remove(self, rows: Sequence[Sequence[str]], *tables: str) -> None:
        """Each row is a namespace and an id."""
        steps = self._redis.pipeline()
        for table in tables if rows else ():
            steps.hdel(self._at + table, *(id for _, id in rows))
            steps.zrem(f"{self._at}{table}:order", *map(" ".join, rows))
        await steps.execute()


def _text(stored: bytes | None) -> str | None:
    return stored.decode() if stored else None
