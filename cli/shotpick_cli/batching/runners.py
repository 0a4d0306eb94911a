"""Where chunks are answered: in this process, or on Dask. Either way they come back in order."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from shotpick import ShotpickError
from shotpick.runtime.device import cpu_count
from shotpick.runtime.extras import require
from shotpick_cli.batching.answering import Answers, Chunk, Job, answer

Runner = Callable[[Job, Iterable[Chunk]], Generator[Answers, None, None]]

_WAIT_SECONDS = 120


def choose_runner(workers: int | None, scheduler: str | None) -> Runner:
    if workers and scheduler:
        raise ShotpickError("give --workers or --scheduler, not both")
    if not (workers or scheduler):
        return _here
    require("dask", "--workers or --scheduler", "distributed")
    return partial(_on_dask, workers, scheduler)


def _here(job: Job, chunks: Iterable[Chunk]) -> Generator[Answers, None, None]:
    return (answer(job, chunk) for chunk in chunks)


def _on_dask(
    workers: int | None, scheduler: str | None, job: Job, chunks: Iterable[Chunk]
) -> Generator[Answers, None, None]:
    from concurrent.futures import CancelledError

    import distributed

    with ExitStack() as stack:
        try:
            cluster = stack.enter_context(_local_cluster(workers)) if workers else scheduler
            client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
            client.wait_for_workers(1, _WAIT_SECONDS)
            pending: deque[Any] = deque()
            for chunk in chunks:
                # As one callable, so that Dask does not search users' text for task names.
                pending.append(client.submit(_Task(job, chunk), pure=False))
                if len(pending) > 2 * max(1, sum(client.nthreads().values())):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except (OSError, ValueError, CancelledError, distributed.KilledWorker) as error:
            raise ShotpickError(
                f"the Dask cluster failed: {error}. Run the command again to go on from here"
            ) from None


class _Task:
    def __init__(self, job: Job, chunk: Chunk) -> None:
        self._arguments = job, chunk

    def __call__(self) -> Answers:
        return answer(*self._arguments)


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=None,
        silence_logs=logging.ERROR,
        env={"SHOTPICK_THREADS": str(max(1, cpu_count() // workers))},
    )
