"""The batch job."""

from shotpick_cli.batching.answering import Job
from shotpick_cli.batching.job import run_job
from shotpick_cli.batching.runners import choose_runner
from shotpick_cli.batching.writers import choose_writer

__all__ = ["Job", "choose_runner", "choose_writer", "run_job"]
