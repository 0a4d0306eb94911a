"""How long jobs report what they are doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Progress:
    """Says nothing. Subclass it to show progress."""

    def note(self, text: str) -> None:
        """Show a line that stays on the screen."""

    @contextmanager
    def stage(self, name: str, total: int | None) -> Iterator[Advance]:
        """Yields a function to call with the amount of work just done."""
        yield lambda amount: None


SILENT = Progress()
