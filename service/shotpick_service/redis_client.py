"""Connecting to Redis so that a dead or frozen server costs a bounded wait."""

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from shotpick import ShotpickError

FAILURES = (RedisError, OSError)


def connect(url: str, timeout: float) -> Redis:
    """Never retries by itself: an edit that is sent twice could undo a later one."""
    try:
        pool = BlockingConnectionPool.from_url(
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
    return Redis.from_pool(pool)
