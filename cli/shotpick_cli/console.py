"""What commands print while they work. It goes to standard error; results go to standard output."""

import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from logging.handlers import BufferingHandler

import rich.progress
from rich.console import Console

from shotpick.progress import Advance, Progress

_SECONDS_BETWEEN_LINES = 15
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spell out the terminal control characters in a user's text."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def show_logs() -> None:
    logger = logging.getLogger("shotpick")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)


@contextmanager
def quiet_logs() -> Iterator[list[str]]:
    """Collect warnings, and show none. The list is filled when the block ends."""
    logger, kept, messages = (
        logging.getLogger("shotpick"),
        BufferingHandler(sys.maxsize),
        list[str](),
    )
    shown, logger.handlers = logger.handlers, [kept]
    try:
        yield messages
    finally:
        logger.handlers = shown
        messages += [record.getMessage() for record in kept.buffer]


def progress() -> Progress:
    return _Bars() if sys.stderr.isatty() else _Lines()


class _Lines(Progress):
    """Shows progress in a log: a line when a stage starts, and then the time left now and then."""

    def note(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    @contextmanager
    def stage(self, name: str, total: int | None) -> Iterator[Advance]:
        began = shown = time.monotonic()
        done = 0

        def advance(amount: int) -> None:
            nonlocal done, shown
            done += amount
            if done and (now := time.monotonic()) - shown > _SECONDS_BETWEEN_LINES:
                shown = now
                left = timedelta(seconds=round((now - began) * ((total or done) / done - 1)))
                self.note(f"{name}: {done:,}" + (f"/{total:,}, about {left} left" if total else ""))

        self.note(f"{name}...")
        yield advance


class _Bars(Progress):
    """Shows progress in a terminal, with a bar for each running stage."""

    def __init__(self) -> None:
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(),
            rich.progress.TextColumn("left"),
            console=Console(stderr=True),
            transient=True,
            speed_estimate_period=120,
        )

    def note(self, text: str) -> None:
        self._bars.console.print(printable(text), markup=False, highlight=False, emoji=False)

    @contextmanager
    def stage(self, name: str, total: int | None) -> Iterator[Advance]:
        self._bars.start()
        task = self._bars.add_task(name, total=total)
        try:
            yield lambda amount: self._bars.advance(task, amount)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()
