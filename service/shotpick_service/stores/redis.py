"""Connecting to Redis so that a dead, frozen or demoted server costs a bounded wait."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ReadOnlyError, RedisError, ResponseError

from shotpick import ShotpickError
from shotpick_service.stores.errors import StoreError

_RECONNECT_SECONDS = 30.0
_REWRITE_SECONDS = 60.0
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


class RedisLink:
    """A connection to Redis.

    Sends nothing twice that may have been carried out: it could undo a later change.
    """

    def __init__(self, url: str, timeout: float = 2.0) -> None:
        try:
            self._pool = BlockingConnectionPool.from_url(
                url,
                max_connections=32,
                timeout=timeout,
                socket_timeout=timeout,
                socket_connect_timeout=timeout,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError:  # Its message could hold the password.
            raise ShotpickError(
                "--redis-url must look like redis://HOST:6379/0; give an odd password as "
                "--redis-password"
            ) from None
        self._redis = Redis.from_pool(self._pool)
        self._connected = time.monotonic()

    async def run(self, work: Callable[[Any], Awaitable[Any]]) -> Any:
        """Call `work` with the client, and turn any failure into a `StoreError`.

        After a failover, open connections still lead to the demoted server. A refused write shows
        that at once. Reads would never show it, so connections are also renewed now and then.
        """
        try:
            if time.monotonic() > self._connected + _RECONNECT_SECONDS:
                await self._reconnect()
            try:
                return await work(self._redis)
            except ReadOnlyError:
                await self._reconnect()
                return await work(self._redis)
        except (RedisError, OSError) as error:
            # Redis's own errors can quote the command, and so an example.
            detail = str(error).rpartition("caused error: ")[2][:200] or type(error).__name__
            raise StoreError(f"Redis is unavailable ({detail})") from None

    async def script(self, source: str, keys: list[str], *arguments: object) -> Any:
        """Run a Lua script. It is atomic, and unlike MULTI can still read when Redis is full."""
        return await self.run(lambda redis: redis.eval(source, len(keys), *keys, *arguments))

    async def unlink_matching(self, pattern: str) -> None:
        async def unlink(redis: Any) -> None:
            async for key in redis.scan_iter(pattern, 1000):
                await redis.unlink(key)

        await self.run(unlink)

    async def scrub(self) -> None:
        """Have Redis rewrite its files, and wait until they hold nothing that was deleted."""

        async def rewrite(redis: Any) -> None:
            with suppress(ResponseError):  # A managed server forbids these, and has its own files.
                saves = (await redis.config_get("save"))["save"]
                for start in [redis.bgrewriteaof, *([redis.bgsave] if saves else [])]:
                    await _until_idle(redis)  # One that is under way began before the deletion.
                    await start()
                await _until_idle(redis)

        await self.run(rewrite)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _reconnect(self) -> None:
        self._connected = time.monotonic()
        await self._pool.disconnect(inuse_connections=False)


async def _until_idle(redis: Any) -> None:
    async with asyncio.timeout(_REWRITE_SECONDS):
        while any(map((await redis.info("persistence")).get, _BUSY)):
            await asyncio.sleep(0.05)
