"""Running inference off the event loop, with whatever is waiting sharing one batch."""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from shotpick import Request, Selection, Selector
from shotpick_service.monitoring.metrics import Metrics

_SHOTS_PER_REQUEST = 8


@dataclass(eq=False)
class _Job:
    selector: Selector
    request: Request
    claim: Callable[[int], None]
    future: "asyncio.Future[tuple[Selection, dict[str, float]]]"
    queued: float = field(default_factory=time.perf_counter)
    seconds: dict[str, float] = field(default_factory=dict)
    result: Selection | Exception | None = None

    @property
    def shots(self) -> int:
        """How many examples its answer may hold, so that a batch of long ones is a small batch."""
        request = self.request
        return (request.max_shots or request.min_shots) * (1 + request.explain)


class Batcher:
    """One worker thread, which takes from each namespace's queue in turn.

    It never waits for a batch to fill: a lone request starts at once.
    """

    def __init__(self, max_batch: int, metrics: Metrics) -> None:
        self._max_batch, self._metrics = max_batch, metrics
        self._queues: dict[str, deque[_Job]] = {}
        self._changed, self._stopping = threading.Condition(threading.Lock()), False
        self._worker = threading.Thread(target=self._work, name="inference", daemon=True)

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        """Finish what is queued, and end the worker."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._worker.join()

    def submit(
        self, selector: Selector, request: Request, namespace: str, claim: Callable[[int], None]
    ) -> "asyncio.Future[tuple[Selection, dict[str, float]]]":
        """Queue a request. Its result comes with the seconds that its batch spent in each stage.

        `claim` is as in `Selector.run`.
        """
        job = _Job(selector, request, claim, asyncio.get_running_loop().create_future())
        with self._changed:
            self._queues.setdefault(namespace, deque()).append(job)
            self._changed.notify()
        return job.future

    def _work(self) -> None:
        while self._serve(self._next_batch()):
            pass

    def _next_batch(self) -> list[_Job]:
        taken, room = list[_Job](), _SHOTS_PER_REQUEST * self._max_batch
        with self._changed:
            self._changed.wait_for(lambda: self._queues or self._stopping)
            while self._queues and len(taken) < self._max_batch and room > 0:
                waiting = self._queues.pop(namespace := next(iter(self._queues)))
                taken.append(waiting.popleft())
                room -= taken[-1].shots
                if waiting:
                    self._queues[namespace] = waiting
        return taken

    def _serve(self, taken: list[_Job]) -> bool:
        groups = defaultdict(list)
        for job in taken:
            if not job.future.cancelled():  # Its client has left.
                groups[job.selector].append(job)
        for jobs in groups.values():
            self._run(jobs)
            jobs[0].future.get_loop().call_soon_threadsafe(_deliver, jobs)
        return bool(taken)

    def _run(self, jobs: list[_Job]) -> None:
        began = time.perf_counter()
        seconds: dict[str, float] = {}
        try:
            requests, claims = [job.request for job in jobs], [job.claim for job in jobs]
            selections = jobs[0].selector.run(requests, seconds, claims)
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result = error
                return
        else:
            self._metrics.batch_size.observe(len(jobs))
            for stage, spent in seconds.items():
                self._metrics.stages[stage].observe(spent)
            for job, selection in zip(jobs, selections, strict=True):
                job.result, job.seconds = selection, {"queue": began - job.queued, **seconds}
            self._metrics.stages["queue"].observe(began - jobs[0].queued)
            return
        for job in jobs:  # One request's failure must not become its neighbours'.
            self._run([job])


def _deliver(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.future.cancelled():
            continue
        if isinstance(job.result, Exception):
            job.future.set_exception(job.result)
        elif job.result:
            job.future.set_result((job.result, job.seconds))
