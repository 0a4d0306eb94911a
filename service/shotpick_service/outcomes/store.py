"""What a store of one selector's outcomes must do. Rows are JSON, under their `selection_id`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from shotpick.values import digest
from shotpick_service.outcomes.selection_id import Provenance
from shotpick_service.stores.errors import StoreError

FORMAT = 2

Table = Literal["records", "feedback", "proposals"]
Written = Literal["stored", "changed", "full", "erased"]

LATEST_BYTES = 8 << 20

_TRIES = 20


class Tally(NamedTuple):
    """The counts of one version in one scope. It holds no text, and so outlasts the rows."""

    selections: int = 0
    feedback: int = 0
    total: float = 0.0
    squares: float = 0.0


class SelectionRow(NamedTuple):
    """A recorded selection."""

    id: str
    namespace: str
    row: bytes


class RecordPage(NamedTuple):
    """Some records, and the cursor of the page after them."""

    rows: list[str]
    next: str | None


class FeedbackRows(NamedTuple):
    """All that is stored about one selection's feedback."""

    id: str
    origin: Provenance
    score: float
    outcome: str
    proposal: str | None


class OutcomeStore(Protocol):
    """Stores one selector's records, feedback and proposals.

    Every method but `close` raises `StoreError` when it fails.
    """

    async def put_records(self, records: Sequence[SelectionRow]) -> None:
        """Add records. A namespace that is over its limits loses its own oldest ones."""

    async def count(self, batch: str, selections: Mapping[Provenance, int]) -> None:
        """Count selections. Sent again after a failure, one `batch` still counts once."""

    async def put_feedback(
        self, rows: FeedbackRows, instead_of: str | None, *, charged: bool = True
    ) -> Written:
        """Store feedback durably and in one step, and drop the selection's record.

        Nothing is stored if the outcome has `changed` from `instead_of`, if it is `charged` to a
        namespace that is `full`, or if the namespace's outcomes were `erased` after the selection.
        """

    async def get(self, table: Table, id: str) -> str | None: ...

    async def page(self, table: Table, namespace: str, after: str, limit: int) -> dict[str, str]:
        """Read feedback or proposals, oldest first, up to `limit` rows or `PAGE_BYTES`."""

    async def latest_records(self, namespace: str, limit: int) -> list[str]:
        """Read records, newest first, up to `limit` rows or `LATEST_BYTES`."""

    async def records_before(self, namespace: str, cursor: str, limit: int) -> RecordPage:
        """Read a page of records, newest first. The first page has an empty `cursor`."""

    async def recording_namespaces(self) -> list[str]:
        """List those that have records, with "" for the shared pool."""

    async def namespaces(self) -> list[str]:
        """List those that have feedback, with "" for the shared pool."""

    async def tallies(self, scope: str) -> dict[str, Tally]:
        """Read a scope's tallies by their names."""

    async def drop_tallies(self, scope: str, names: Sequence[str]) -> None:
        """Remove some of a scope's tallies."""

    async def setting(self, name: str) -> str | None: ...

    async def put_setting(self, name: str, value: str | None, instead_of: str | None) -> bool:
        """Set or remove a value durably, but only if it is still `instead_of`."""

    async def expire(self, before: str) -> None:
        """Remove the rows whose ids sort before this."""

    async def erase(self, namespace: str | None, before: str) -> bool:
        """Remove a namespace's rows and tallies, or with None everyone's. Say if there were any.

        No row whose id sorts `before` this is stored there afterwards.
        """

    async def scrub(self) -> None:
        """Clear what was removed from the store's files."""

    async def close(self) -> None: ...


async def update_setting(
    store: OutcomeStore, name: str, change: Callable[[str | None], str | None]
) -> str | None:
    """Replace a setting by what `change` makes of it, as one step among all replicas."""
    for _ in range(_TRIES):
        new = change(old := await store.setting(name))
        if new == old or await store.put_setting(name, new, old):
            return new
    raise StoreError("other replicas keep changing the same setting")


def unnamed(namespace: str | None) -> str:
    """Hash a namespace's name, for what stays after it is deleted. None stands for all of them."""
    return "all" if namespace is None else digest(namespace, 8).hex()
