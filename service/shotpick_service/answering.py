"""A request's way to an answer: admission, the choice of a version, the cache and the worker."""

import asyncio
import difflib
import time
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from fastapi import HTTPException
from pydantic_core import to_json

from shotpick import RequestError, Selection, Template
from shotpick.agents.toolbox import described
from shotpick.prompts.formats import formatted
from shotpick_service.cache import cache_key
from shotpick_service.errors import invalid, try_later
from shotpick_service.fairness import Share, Turns
from shotpick_service.live.served import Served
from shotpick_service.live_selector import LiveSelector
from shotpick_service.monitoring.tracing import Trace
from shotpick_service.outcomes.selection_id import Provenance, source_of
from shotpick_service.service import Location, Service, versions_explained
from shotpick_service.web.access import Caller
from shotpick_service.web.schemas import SelectRequest

_SLICE = 8  # A larger batch goes to the worker in slices, between other requests.
_MOST_LARGE_BATCHES = 16
_PROMPT = {"prompt", "system", "instructions", "input", "messages"}
"""The fields that repeat what the caller sent, and so are never cached."""


class _Job(NamedTuple):
    live: LiveSelector
    request: SelectRequest
    location: Location


class Chosen(NamedTuple):
    """A selection that has not been recorded yet."""

    live: LiveSelector
    selection: Selection
    body: bytes
    origin: Provenance
    template: Template


class _Call:
    """One HTTP request, whose answers share one limit on their size."""

    def __init__(self, caller: Caller, namespace: str, trace: Trace, limit: int) -> None:
        self.caller, self.namespace, self.trace, self._limit = caller, namespace, trace, limit
        self._sizes: dict[Location, int] = {}

    def claim(self, location: Location, size: int) -> None:
        """Note the size of one answer, first as estimated and then as it is."""
        self._sizes[location] = size
        if sum([*self._sizes.values()]) > self._limit:
            raise invalid(
                [],
                f"the response would be over the limit of {self._limit:,} bytes; ask for fewer "
                f"requests or shots",
            )


class Answering:
    """Takes requests for selections through admission, the cache and the worker."""

    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings
        self._queue = Share(self._settings.max_queue, "the queue is full")
        self._batches = Share(_MOST_LARGE_BATCHES, "too many batches are under way")
        self._turns, self._embedding = Turns(), Turns()
        service.metrics.queue_depth.set_function(lambda: self._queue.total)
        service.metrics.queue_capacity.set(self._settings.max_queue)

    async def answers(
        self, requests: Sequence[tuple[SelectRequest, Location]], caller: Caller, trace: Trace
    ) -> list[bytes]:
        """Answer each request, as JSON. They are admitted, or refused, together."""
        jobs = [self._checked(request, location, caller) for request, location in requests]
        named = {job.request.namespace or "" for job in jobs}
        namespace = named.pop() if len(named) == 1 else ""
        call = _Call(caller, namespace, trace, self._most_bytes(jobs))
        if len(jobs) <= _SLICE:
            with self._queue.holding(namespace, len(jobs)):
                return await self._together(jobs, call)
        with self._batches.holding(namespace):
            for job in jobs:  # Waiting for an edit must not hold up other batches.
                await self._reach(job)
            answers: list[bytes] = []
            # Batches go one after another, so that only one's answers are held at a time.
            async with self._turns.taking(namespace):
                for start in range(0, len(jobs), _SLICE):
                    part = jobs[start : start + _SLICE]
                    with self._queue.holding(namespace, len(part), check=False):
                        answers += await self._together(part, call)
            return answers

    async def chosen(self, request: SelectRequest, caller: Caller, trace: Trace) -> Chosen:
        """Select for one request, and leave recording it to the caller."""
        job = self._checked(request, (), caller)
        call = _Call(caller, request.namespace or "", trace, self._most_bytes([job]))
        with self._queue.holding(call.namespace, 1):
            return await self._choose(job, call)

    def _most_bytes(self, jobs: Sequence[_Job]) -> int:
        images = all(job.live.now.base.manifest.template.images for job in jobs)
        return self._settings.max_response_bytes or (48 if images else 20) << 20

    def _checked(self, request: SelectRequest, location: Location, caller: Caller) -> _Job:
        request.namespace = caller.within(request.namespace) or None
        live = self._service.find(request.selector, location)
        if not live.is_open_to(caller):
            raise HTTPException(403, "this selector belongs to another namespace")
        try:
            live.now.selector.check(request)
        except RequestError as error:
            raise invalid([*location, error.field], error.problem) from None
        return _Job(live, request, location)

    async def _together(self, jobs: Sequence[_Job], call: _Call) -> list[bytes]:
        if len(jobs) == 1:
            return [await self._answer(jobs[0], call)]
        answering = (self._answer(job, call) for job in jobs)
        results = await asyncio.gather(*answering, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return [result for result in results if isinstance(result, bytes)]

    async def _reach(self, job: _Job) -> None:
        wanted, edits = job.request.min_revision, job.live.edits
        if wanted and not await edits.wait_for(wanted, self._settings.revision_wait):
            have = edits.now.position.revision
            raise try_later(503, f"min_revision is {wanted}, and this replica is at {have}; retry")

    async def _answer(self, job: _Job, call: _Call) -> bytes:
        live, selection, body, origin, template = await self._choose(job, call)
        if not (self._settings.record and job.request.record):
            return body
        selection_id = live.recorder.issue(origin)
        record = live.recorder.record(job.request, selection.demonstrations, template)
        live.recorder.keep(selection_id, origin.namespace, record)
        return b'%b,"selection_id":"%b"}' % (body[:-1], selection_id.encode())

    async def _choose(self, job: _Job, call: _Call) -> Chosen:
        live, request, location = job
        await self._reach(job)
        version, trial = request.version, ""
        if version:
            with versions_explained(live):
                await live.loader.load(version)
        else:
            version, trial = await live.rollout.choose(request.unit)
        now, namespace = live.now, request.namespace or ""
        try:
            selection, body = await self._selected(now, version, job, call)
        except RequestError as error:  # A damaged image, or a reload to another shape of query.
            raise invalid([*location, error.field], error.problem) from None
        if namespace and namespace not in now.pools.own and not call.caller.namespace:
            warning = _unknown_namespace(namespace, now, call.caller)
            selection.warnings = [*(selection.warnings or ()), warning]
            body = to_json(selection)
        call.claim(location, len(body))
        self._service.metrics.selected(selection)
        source = source_of(namespace, request.unit, trial)
        origin = Provenance(live.name, selection.version, namespace, trial, source)
        template = now.view(request.namespace, version).manifest.template
        return Chosen(live, selection, body, origin, template)

    async def _selected(
        self, now: Served, version: str | None, job: _Job, call: _Call
    ) -> tuple[Selection, bytes]:
        service, request, revision = self._service, job.request, now.position.revision
        cache = service.cache
        view = now.view(request.namespace, version)
        key = cache_key(now, request, version) if cache and not request.explain else None
        if cache and key and (picks := await cache.get(key)):
            service.metrics.cache.labels("hit").inc()
            selection = Selection.model_validate_json(picks)
            if request.needs_prompt():
                place = partial(formatted, view.model.template, request, selection.demonstrations)
                heavy = request.messages or request.image
                vars(selection).update(await asyncio.to_thread(place) if heavy else place())
            return selection, _stamped(selection, revision)
        if len(request.functions or ()) > request.max_tools and not view.model.template.images:
            # New tools take seconds to embed. The one worker must not spend them.
            async with self._embedding.within(call.namespace):
                described_tools = [*map(described, request.functions or ())]
                await asyncio.to_thread(view.model.descriptions.vectors, described_tools)
        selection, call.trace.seconds = await service.batcher.submit(
            view, request, call.namespace, partial(call.claim, job.location)
        )
        body, call.trace.selected_at = _stamped(selection, revision), time.time_ns()
        if cache and key:
            service.metrics.cache.labels("miss").inc()
            cache.put(key, to_json(selection, exclude=_PROMPT))
        return selection, body


def _stamped(selection: Selection, revision: int) -> bytes:
    selection.pool_revision = revision
    if selection.explanation:
        selection.explanation.knn.pool_revision = revision
    return to_json(selection)


def _unknown_namespace(namespace: str, now: Served, caller: Caller) -> str:
    """Word the warning. Only the admin may know which namespaces there are."""
    text = f"the namespace {namespace!r} has no examples, so only the shared pool was used"
    if caller.role != "admin":
        return text
    alike = [name for name in now.pools.own if abs(len(name) - len(namespace)) < 3][:200]
    known = difflib.get_close_matches(namespace, alike, 5, 0.5) or [*islice(now.pools.own, 5)]
    return f"{text}; those that have some include {known}" if known else text
