"""What a store of one selector's outcomes must do. Rows are JSON, under their `selection_id`."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from shotpick_service.outcomes.ticket import Ticket

FORMAT = 1
Table = Literal["records", "feedback", "proposals"]


class Tally(NamedTuple):
    """Of one version, in one scope. It holds no text, and so outlasts the rows."""

    selections: int = 0
    feedback: int = 0
    total: float = 0.0
    squares: float = 0.0


class Record(NamedTuple):
    id: str
    namespace: str
    row: bytes


class OutcomeStore(Protocol):
    """Every method but `close` raises `StoreError` when it cannot do its job."""

    async def put_records(self, records: Sequence[Record], counts: Mapping[Ticket, int]) -> None:
        """Add them, drop the oldest beyond the limit, and count the selections."""

    async def put_feedback(
        self, id: str, ticket: Ticket, score: float, row: str, proposal: str | None
    ) -> None:
        """Durably, and in one step, take the place of any earlier feedback and its proposal."""

    async def get(self, table: Table, id: str) -> str | None: ...

    async def page(self, table: Table, namespace: str, after: str, limit: int) -> dict[str, str]:
        """Feedback or proposals, oldest first."""

    async def remove_proposal(self, id: str, namespace: str) -> None: ...

    async def tallies(self, scope: str) -> dict[str, Tally]:
        """By version."""

    async def traffic(self) -> str | None: ...

    async def put_traffic(self, row: str, *, instead_of: str | None = None) -> None:
        """Durably. With `instead_of`, only if that is what the store still holds."""

    async def expire(self, before: str) -> None:
        """Remove the rows whose ids sort before this."""

    async def purge(self, namespace: str | None) -> None:
        """Remove a namespace's rows and tallies, or with None everyone's, from the files too."""

    async def close(self) -> None: ...
