"""The selections that a framework made on your behalf, so that you can send feedback on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from shotpick.client import Client
from shotpick.errors import RequestError


@dataclass
class Tracked:
    """The selections that adapters have made within a `tracked` block."""

    unit: str | None = None
    made: list[tuple[Client, str]] = field(default_factory=list)

    @property
    def selection_ids(self) -> list[str]:
        return [selection_id for _, selection_id in self.made]

    def feedback(
        self, score: float, *, answer: Any = None, correction: Any = None
    ) -> dict[str, Any]:
        """Send feedback on the latest selection, as `Client.feedback` does."""
        if not self.made:
            raise RequestError("feedback", "needs a selection from a server that has --record")
        client, selection_id = self.made[-1]
        return client.feedback(selection_id, score, answer=answer, correction=correction)


# Frameworks copy the context into their threads and tasks, so its value is one shared object.
CURRENT: ContextVar[Tracked | None] = ContextVar("shotpick_tracked", default=None)


@contextmanager
def tracked(unit: str | None = None) -> Iterator[Tracked]:
    """Collect the selections that any adapter makes in this block.

    Args:
        unit: A user's id, which stays on one version of a traffic split.
    """
    token = CURRENT.set(found := Tracked(unit))
    try:
        yield found
    finally:
        CURRENT.reset(token)
