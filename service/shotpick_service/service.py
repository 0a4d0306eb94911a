"""The selectors that one process serves, and what they share."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from fastapi import HTTPException

from shotpick import ShotpickError
from shotpick_service.batcher import Batcher
from shotpick_service.cache import Cache, MemoryCache, RedisCache
from shotpick_service.fairness import Turns
from shotpick_service.live.folders import UnknownVersionError
from shotpick_service.live.selector import LiveSelector
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.monitoring.tracing import Tracing
from shotpick_service.rollouts.gauges import TrafficGauges
from shotpick_service.settings import ServerSettings
from shotpick_service.stores.errors import StoreError
from shotpick_service.web.errors import invalid

Location = tuple[str | int, ...]
"""Where in the body a request stands, for its errors."""


class Service:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.metrics = metrics = Metrics(settings.bundles)
        self.selectors = {name: LiveSelector(name, settings, metrics) for name in settings.bundles}
        self.batcher = Batcher(settings.max_batch, metrics)
        self.cache = self._new_cache() if settings.cache else None
        self.notes = self._new_cache()
        """Those that the gateway has added to conversations."""
        self.tracing = Tracing()
        self.at_end: list[Callable[[], Awaitable[None]]] = []
        self.erasing = Turns()
        """For jobs that rewrite the stores' files."""
        served = self.selectors.values()
        metrics.registry.register(TrafficGauges({live.name: live.rollout for live in served}))
        metrics.watch(
            lambda: [(s.now.selector, s.now.position.revision, not s.edits.problem) for s in served]
        )

    def _new_cache(self) -> Cache:
        settings = self.settings
        if settings.redis:
            return RedisCache(
                settings.redis, settings.cache_ttl, settings.cache_megabytes, self.metrics
            )
        return MemoryCache(settings.cache_megabytes)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Apply what is stored before the first request, and keep following it until the end."""
        tasks = [task for live in self.selectors.values() for task in await live.start()]
        self.batcher.start()
        yield
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=0.1)  # Redis's client can swallow a cancellation.
        await asyncio.to_thread(self.batcher.stop)
        for live in self.selectors.values():
            await live.close()
        for close in [*self.at_end, *(one.close for one in (self.cache, self.notes) if one)]:
            await close()
        await asyncio.to_thread(self.tracing.close)

    def find(self, name: str | None, location: Location = ()) -> LiveSelector:
        """Return the selector with this name. If only one is served, it needs none."""
        if name in self.selectors:
            return self.selectors[str(name)]
        if name is None and len(self.selectors) == 1:
            return next(iter(self.selectors.values()))
        remedy = f"use one of: {', '.join(self.selectors)}"
        if name is None:
            raise invalid([*location, "selector"], f"is required; {remedy}")
        raise HTTPException(404, f"there is no selector {name!r}; {remedy}")

    def recording(self, name: str) -> LiveSelector:
        """Do as `find` does, for a route that needs `--record`."""
        live = self.find(name)
        if not self.settings.record:
            raise HTTPException(403, "outcomes are off; start the server with --record")
        return live

    async def scrub(self, live: LiveSelector, namespace: str | None) -> int:
        """Clear removed text from the stores' files and a namespace's cache, or with None all.

        Return the revision of the snapshot that has replaced the edits.
        """
        revision = await live.edits.compact()
        # In Redis they lie together, and another replica may keep notes where this one keeps none.
        for cache in (
            [self.notes] if self.settings.redis else filter(None, [self.cache, self.notes])
        ):
            await cache.forget(live.name, namespace)
        if not self.settings.redis:  # There, both are in the same files.
            await live.store.scrub()
        await live.edits.log.scrub()
        return revision


@contextmanager
def versions_explained(live: LiveSelector) -> Iterator[None]:
    """Turn a failure to load a version into its response."""
    try:
        yield
    except StoreError:
        raise
    except UnknownVersionError as error:
        raise HTTPException(404, str(error)) from None
    except ShotpickError as error:
        serving = f"Version {live.rollout.default} is still being served"
        raise HTTPException(409, f"{error}. {serving}") from None
