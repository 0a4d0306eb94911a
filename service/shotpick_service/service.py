"""The selectors that one process serves, and what they share."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

from fastapi import HTTPException

from shotpick import Selector, ShotpickError
from shotpick_service.batcher import Batcher
from shotpick_service.cache import Cache, MemoryCache, RedisCache
from shotpick_service.calls.log import CallLog
from shotpick_service.calls.skipping import Skipping
from shotpick_service.errors import invalid
from shotpick_service.fairness import Turns
from shotpick_service.live.folders import UnknownVersionError
from shotpick_service.live_selector import LiveSelector
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.monitoring.tracing import Tracing
from shotpick_service.rollouts.gauges import TrafficGauges
from shotpick_service.settings import ServerSettings
from shotpick_service.stores.errors import StoreError

Location = tuple[str | int, ...]
"""Where in the body a request stands, for its errors."""


class Service:
    """All that a running server holds: its selectors, cache, worker and metrics."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.metrics = metrics = Metrics(settings.bundles)
        self.selectors = {name: LiveSelector(name, settings, metrics) for name in settings.bundles}
        self.batcher = Batcher(settings.max_batch, metrics)
        self.cache = self._new_cache() if settings.cache else None
        self.calls = CallLog(settings, metrics)
        self.skipping = {
            name: Skipping(name, partial(_serving, live), self.calls.store, metrics)
            for name, live in self.selectors.items()
            if settings.skip_llm
        }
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
        if self.settings.upstream:
            await self.calls.poll()
            for skipping in self.skipping.values():
                await skipping.poll()
            jobs = [*self.calls.jobs(), *(one.follow() for one in self.skipping.values())]
            tasks += map(asyncio.create_task, jobs)
        self.batcher.start()
        yield
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=0.1)  # Redis's client can swallow a cancellation.
        await asyncio.to_thread(self.batcher.stop)
        for live in self.selectors.values():
            await live.close()
        await self.calls.flush()
        for skipping in self.skipping.values():
            await skipping.poll()
        for close in [*self.at_end, *(one.close for one in (self.cache, self.calls.store) if one)]:
            await close()
        await asyncio.to_thread(self.tracing.close)

    def find(self, name: str | None, location: Location = ()) -> LiveSelector:
        """Return the selector with this name. If only one is served, it needs none."""
        if name in self.selectors:
            return self.selectors[str(name)]
        if name is None and len(self.selectors) == 1:
            return next(iter(self.selectors.values()))
        remedy = f"use one of: {', '.join(self.selectors)}" if self.selectors else "none is served"
        if name is None:
            raise invalid([*location, "selector"], f"is required; {remedy}")
        raise HTTPException(404, f"there is no selector {name!r}; {remedy}")

    def recording(self, name: str) -> LiveSelector:
        """Do as `find` does, for a route that needs `--record`."""
        live = self.find(name)
        self.check_recording()
        return live

    def check_recording(self) -> None:
        if not self.settings.record:
            raise HTTPException(403, "outcomes are off; start the server with --record")

    async def scrub(self, live: LiveSelector, namespace: str | None) -> int:
        """Clear removed text from the stores' files and a namespace's cache, or with None all.

        Return the revision of the snapshot that has replaced the edits.
        """
        revision = await live.edits.compact()
        if self.cache:
            await self.cache.forget(live.name, namespace)
        elif self.settings.redis:  # Another replica may cache there.
            await (other := self._new_cache()).forget(live.name, namespace)
            await other.close()
        if not self.settings.redis:  # There, both are in the same files.
            await live.store.scrub()
        await live.edits.log.scrub()
        return revision


def _serving(live: LiveSelector) -> Selector:
    return live.now.selector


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
