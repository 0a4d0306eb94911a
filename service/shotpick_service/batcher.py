"""Inference off the event loop, with whatever is waiting sharing one batch."""

import asyncio
import queue
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from shotpick import Request, Selection, Selector
from shotpick_service.monitoring.metrics import Metrics

_SHOTS_PER_REQUEST = 8


@dataclass(eq=False)
class _Job:
    selector: Selector
    request: Request
    future: "asyncio.Future[tuple[Selection, dict[str, float]]]"
    queued: float = field(default_factory=time.perf_counter)
    seconds: dict[str, float] = field(default_factory=dict)
    result: Selection | Exception | None = None


class Batcher:
    """One worker thread. It never waits for a batch to fill: a lone request starts at once."""

    def __init__(self, max_batch: int, metrics: Metrics) -> None:
        self._max_batch, self._metrics = max_batch, metrics
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._worker = threading.Thread(target=self._work, name="inference", daemon=True)

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        """Finish what is queued, and end the worker."""
        self._jobs.put(None)
        self._worker.join()

    def submit(
        self, selector: Selector, request: Request
    ) -> "asyncio.Future[tuple[Selection, dict[str, float]]]":
        """The selection, with the seconds that its batch spent in each stage."""
        job = _Job(selector, request, asyncio.get_running_loop().create_future())
        self._jobs.put(job)
        return job.future

    def _work(self) -> None:
        while self._serve_one_batch():
            pass

    def _serve_one_batch(self) -> bool:
        taken = [self._jobs.get()]
        room = _SHOTS_PER_REQUEST * self._max_batch - _shots(taken[0])
        while len(taken) < self._max_batch and room > 0 and not self._jobs.empty():
            taken.append(self._jobs.get())
            room -= _shots(taken[-1])
        groups = defaultdict(list)
        for job in filter(None, taken):
            if not job.future.cancelled():  # Its client has left.
                groups[job.selector].append(job)
        for jobs in groups.values():
            self._run(jobs)
            jobs[0].future.get_loop().call_soon_threadsafe(_deliver, jobs)
        return None not in taken

    def _run(self, jobs: list[_Job]) -> None:
        began = time.perf_counter()
        seconds: dict[str, float] = {}
        try:
            selections = jobs[0].selector.run([job.request for job in jobs], seconds)
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result = error
            else:  # One request's failure must not become its neighbours'.
                for job in jobs:
                    self._run([job])
            return
        self._metrics.batch_size.observe(len(jobs))
        for stage, spent in seconds.items():
            self._metrics.stages[stage].observe(spent)
        for job, selection in zip(jobs, selections, strict=True):
            job.result, job.seconds = selection, {"queue": began - job.queued, **seconds}
        self._metrics.stages["queue"].observe(began - jobs[0].queued)


def _shots(job: _Job | None) -> int:
    """What a job's answer may hold, so that a batch of long ones is a small batch."""
    if job is None:
        return 0
    request = job.request
    return (request.max_shots or request.min_shots) * (1 + request.explain)


def _deliver(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.future.cancelled():
            continue
        if isinstance(job.result, Exception):
            job.future.set_exception(job.result)
        elif job.result:
            job.future.set_result((job.result, job.seconds))
