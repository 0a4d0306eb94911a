"""The selectors that one process serves, and a request's way to an answer."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from fastapi import HTTPException
from pydantic_core import to_json

from shotpick import BundleError, EncoderError, RequestError, Selection
from shotpick_service.batcher import Batcher
from shotpick_service.cache import Cache, MemoryCache, RedisCache, cache_key
from shotpick_service.edits.redis_log import RedisLog
from shotpick_service.edits.sqlite_log import SqliteLog
from shotpick_service.live import LiveSelector, Snapshot, UnknownVersionError
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.outcomes.recorder import Recorder
from shotpick_service.outcomes.redis_store import RedisStore
from shotpick_service.outcomes.sqlite_store import SqliteStore
from shotpick_service.outcomes.store import OutcomeStore
from shotpick_service.outcomes.ticket import Ticket
from shotpick_service.rollouts.gauges import TrafficGauges
from shotpick_service.rollouts.rollout import Rollout
from shotpick_service.settings import ServerSettings
from shotpick_service.web.errors import invalid, try_later
from shotpick_service.web.middleware import Trace
from shotpick_service.web.schemas import SelectRequest

logger = logging.getLogger("shotpick.service")

_SLICE = 8  # A larger batch goes to the worker in slices, between other requests.
_MOST_LARGE_BATCHES = 16
_DAY = 86_400

Location = tuple[str | int, ...]
"""Where in the body a request stands, for its errors."""


class Service:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.metrics = metrics = Metrics(settings.bundles)
        self.selectors = {
            name: self._live(name, folder) for name, folder in settings.bundles.items()
        }
        self.stores = {name: self._store(name, folder) for name, folder in settings.bundles.items()}
        self.rollouts = {name: Rollout(self.selectors[name], s) for name, s in self.stores.items()}
        self._recorders = {
            name: Recorder(name, store, settings.record_days * _DAY, metrics)
            for name, store in self.stores.items()
            if settings.record
        }
        self._batcher = Batcher(settings.max_batch, metrics)
        self._cache: Cache | None = None
        if settings.cache and settings.redis:
            self._cache = RedisCache(settings.redis, settings.cache_ttl, metrics)
        elif settings.cache:
            self._cache = MemoryCache(settings.cache_megabytes)
        self._admitted = self._large_batches = 0
        self._turn = asyncio.Lock()
        metrics.queue_depth.set_function(lambda: self._admitted)
        metrics.queue_capacity.set(settings.max_queue)
        metrics.registry.register(TrafficGauges(self.selectors, self.rollouts))
        metrics.watch(lambda: [(s.now.selector, s.store_up) for s in self.selectors.values()])

    def _live(self, name: str, folder: Path) -> LiveSelector:
        settings = self.settings
        local = SqliteLog(
            self._state(folder), name, writable=bool(settings.admin_key and not settings.redis)
        )
        log, earlier = (RedisLog(settings.redis, name), local) if settings.redis else (local, None)
        return LiveSelector(name, folder, settings.device, log, self.metrics, earlier)

    def _store(self, name: str, folder: Path) -> OutcomeStore:
        settings = self.settings
        if settings.redis:
            return RedisStore(
                settings.redis, name, settings.record_limit, settings.record_days * _DAY
            )
        return SqliteStore(self._state(folder), name, settings.record_limit)

    def _state(self, bundle: Path) -> Path:
        return self.settings.state_dir or Path(os.path.abspath(bundle)).parent / ".shotpick-state"

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Stored edits are applied before the first request, unless their store is down."""
        for live in self.selectors.values():
            await live.poll()
            await self.rollouts[live.name].poll()
            selector = live.now.selector
            about = {"selector": live.name, "version": selector.manifest.version}
            about |= {"device": selector.device, "edits": str(live.log)}
            logger.info("loaded", extra={"fields": about})
        followers = [asyncio.create_task(live.follow()) for live in self.selectors.values()]
        if self.settings.admin_key:
            followers += [asyncio.create_task(s.keep_compact()) for s in self.selectors.values()]
        followers += [asyncio.create_task(rollout.follow()) for rollout in self.rollouts.values()]
        for recorder in self._recorders.values():
            followers += map(
                asyncio.create_task, (recorder.keep_flushing(), recorder.keep_expiring())
            )
        self._batcher.start()
        yield
        for follower in followers:
            follower.cancel()
        await asyncio.gather(*followers, return_exceptions=True)
        await asyncio.to_thread(self._batcher.stop)
        for recorder in self._recorders.values():
            await recorder.flush()
        for live in self.selectors.values():
            await live.log.close()
            await self.stores[live.name].close()
        if self._cache:
            await self._cache.close()

    def find(self, name: str | None, location: Location = ()) -> LiveSelector:
        if name in self.selectors:
            return self.selectors[str(name)]
        if name is None and len(self.selectors) == 1:
            return next(iter(self.selectors.values()))
        remedy = f"use one of: {', '.join(self.selectors)}"
        if name is None:
            raise invalid([*location, "selector"], f"is required; {remedy}")
        raise HTTPException(404, f"there is no selector {name!r}; {remedy}")

    def recorder(self, name: str) -> Recorder:
        if self.find(name) and not self._recorders:
            raise HTTPException(403, "outcomes are off; start the server with --record")
        return self._recorders[name]

    async def purge_outcomes(self, name: str, namespace: str | None) -> None:
        """Also those that were stored before recording was turned off."""
        if self._recorders:
            await self._recorders[name].flush()
        await self.stores[name].purge(namespace)

    async def select(
        self, requests: Sequence[tuple[SelectRequest, Location]], trace: Trace
    ) -> list[bytes]:
        """Each request's response as JSON. They are admitted, or refused, together."""
        targets = [self._checked(*pair) for pair in requests]
        jobs = [(live, *pair) for live, pair in zip(targets, requests, strict=True)]
        if len(jobs) <= _SLICE:
            # An idle server takes any of them, so that none is refused for ever.
            if self._admitted and self._admitted + len(jobs) > self.settings.max_queue:
                raise try_later(429, "the queue is full; retry shortly")
            return self._within_limit(await self._together(jobs, trace))
        if self._large_batches >= _MOST_LARGE_BATCHES:
            raise try_later(429, "too many batches are under way; retry shortly")
        self._large_batches += 1
        try:
            for live, request, _ in jobs:  # Waiting for an edit must not hold up other batches.
                await self._reach(live, request.min_revision)
            answers: list[bytes] = []
            # Batches go one after another, so that only one's answers are held at a time.
            async with self._turn:
                for start in range(0, len(jobs), _SLICE):
                    answers += await self._together(jobs[start : start + _SLICE], trace)
                    self._within_limit(answers)
            return answers
        finally:
            self._large_batches -= 1

    async def _together(
        self, jobs: Sequence[tuple[LiveSelector, SelectRequest, Location]], trace: Trace
    ) -> list[bytes]:
        self._admitted += len(jobs)
        try:
            if len(jobs) == 1:
                return [await self._answer(*jobs[0], trace)]
            answers = (self._answer(*job, trace) for job in jobs)
            return _all_or_first_error(await asyncio.gather(*answers, return_exceptions=True))
        finally:
            self._admitted -= len(jobs)

    def _within_limit(self, answers: list[bytes]) -> list[bytes]:
        if sum(map(len, answers)) > (limit := self.settings.max_response_bytes):
            raise invalid(
                [],
                f"the response would be over the limit of {limit:,} bytes; ask for fewer requests "
                f"or shots",
            )
        return answers

    async def _reach(self, live: LiveSelector, wanted: int) -> None:
        if wanted and not await live.wait_for(wanted, self.settings.revision_wait):
            have = live.now.ledger.revision
            raise try_later(503, f"min_revision is {wanted}, and this replica is at {have}; retry")

    def _checked(self, request: SelectRequest, location: Location) -> LiveSelector:
        live = self.find(request.selector, location)
        try:
            live.now.selector.check(request)
        except RequestError as error:
            raise invalid([*location, error.field], error.problem) from None
        return live

    async def _answer(
        self, live: LiveSelector, request: SelectRequest, location: Location, trace: Trace
    ) -> bytes:
        await self._reach(live, request.min_revision)
        version, trial = request.version, ""
        if version:
            with versions_explained():
                await live.load_version(version)
        else:
            version, trial = await self.rollouts[live.name].choose(request.unit)
        try:
            selection, body = await self._selected(live.now, version, request, trace)
        except RequestError as error:  # A damaged image, or a reload to another shape of query.
            raise invalid([*location, error.field], error.problem) from None
        self.metrics.selected(selection)
        if not (self._recorders and request.record):
            return body
        ticket = Ticket(live.name, selection.version, request.namespace or "", trial)
        selection_id = self._recorders[live.name].note(ticket, request, selection)
        return b'%b,"selection_id":"%b"}' % (body[:-1], selection_id.encode())

    async def _selected(
        self, now: Snapshot, version: str | None, request: SelectRequest, trace: Trace
    ) -> tuple[Selection, bytes]:
        cache, selector = self._cache, now.view(request.namespace, version)
        key = cache_key(now, request, version) if cache else ""
        if cache and (body := await cache.get(key)):
            self.metrics.cache.labels("hit").inc()
            return Selection.model_validate_json(body), body
        selection, trace.seconds = await self._batcher.submit(selector, request)
        body = to_json(selection)
        if cache:
            self.metrics.cache.labels("miss").inc()
            cache.put(key, body)
        return selection, body


@contextmanager
def versions_explained() -> Iterator[None]:
    """Turns a failure to load a version into its response."""
    try:
        yield
    except (BundleError, EncoderError) as error:
        raise HTTPException(
            404 if isinstance(error, UnknownVersionError) else 409, str(error)
        ) from None


def _all_or_first_error(results: Sequence[bytes | BaseException]) -> list[bytes]:
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return [result for result in results if isinstance(result, bytes)]
