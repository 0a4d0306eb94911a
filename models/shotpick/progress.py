"""How long jobs report what they are doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Progress:
    """Is told how a long job goes on. This class shows nothing, and a subclass may."""

    def note(self, text: str) -> None:
        """Show a line that stays on the screen."""

    @contextmanager
    def stage(self, name: str, total: int | None) -> Iterator[Advance]:
        """Begin a stage, and yield a function to call with each amount of work that is done."""
        yield lambda amount: None


SILENT = Progress()
