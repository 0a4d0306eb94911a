"""The shared store: a Redis list, in which an edit's position is its revision."""

import asyncio
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis.exceptions import ResponseError

from shotpick_service.edits.log import PAGE, Edit, StoreError, Tail
from shotpick_service.redis_client import FAILURES, connect

logger = logging.getLogger("shotpick.service")
_TIMEOUT = 2.0
_DURABLE = {"appendonly": "yes", "appendfsync": "always"}


class RedisLog:
    """Its keys never expire, so Redis may evict only `volatile-*`."""

    def __init__(self, url: str, selector: str) -> None:
        self._redis = connect(url, _TIMEOUT)
        self._id, self._edits, self._reload = (
            f"shotpick:{{{selector}}}:{part}" for part in ("log", "edits", "reload")
        )
        self._checked = False

    def __str__(self) -> str:
        return f"Redis, under {self._edits}"

    async def append(self, edit: Edit) -> int:
        with _reachable():
            steps = self._redis.pipeline()
            steps.setnx(self._id, uuid.uuid4().hex)
            steps.rpush(self._edits, edit.encode())
            return int((await steps.execute())[1])

    async def read(self, after: int) -> Tail:
        with _reachable():
            if not self._checked:
                await self._check_durability()
            steps = self._redis.pipeline()
            steps.mget(self._id, self._reload)
            steps.llen(self._edits)
            steps.lrange(self._edits, after, after + PAGE - 1)
            (log, reload), head, stored = await steps.execute()
        edits = await asyncio.to_thread(list, map(Edit.decode, stored)) if stored else []
        return Tail(log and log.decode(), head, edits, reload and reload.decode())

    async def announce_reload(self, call: str) -> None:
        with _reachable():
            await self._redis.set(self._reload, call)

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
def _reachable() -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        # Redis's own errors can quote the command, and so an example.
        detail = str(error).rpartition("caused error: ")[2][:200] or type(error).__name__
        raise StoreError(f"Redis is unavailable ({detail})") from None
