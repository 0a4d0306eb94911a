"""Recording selections behind their responses, and forgetting them in time."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from shotpick import Request, Selection
from shotpick.schema.outcome import Outcome
from shotpick_service.edits import StoreError
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.outcomes.store import OutcomeStore, Record, Table
from shotpick_service.outcomes.ticket import Ticket, id_at, time_of

_FLUSH_SECONDS = 0.2
_MOST_WAITING_BYTES = 16 << 20
_LATE_SECONDS = 1.5  # How long another replica may take to store a record.
_EXPIRE_SECONDS = 3600.0
_PAGE = 200


class Recorder:
    def __init__(self, name: str, store: OutcomeStore, seconds: float, metrics: Metrics) -> None:
        """Rows are kept for `seconds`."""
        self.store, self.seconds = store, seconds
        self._stored, self._dropped = (
            metrics.records.labels(name, r) for r in ("stored", "dropped")
        )
        self._waiting: dict[str, Record] = {}
        self._counts: Counter[Ticket] = Counter()
        self._bytes = 0
        self._flushing = asyncio.Lock()

    def note(self, ticket: Ticket, request: Request, selection: Selection) -> str:
        """A new `selection_id`. It never waits: with too many records unstored, it keeps none."""
        selection_id = ticket.issue()
        self._counts[ticket] += 1
        shown = [example.id for example in selection.demonstrations if not example.pinned]
        row = to_json({"question": _question(request), "shown": shown})
        if self._bytes + len(row) > _MOST_WAITING_BYTES:
            self._dropped.inc()
        else:
            self._waiting[selection_id] = Record(selection_id, ticket.namespace, row)
            self._bytes += len(row)
        return selection_id

    async def record_of(self, selection_id: str) -> dict[str, Any]:
        """Its `question` and what was `shown`; or nothing, if it was dropped."""
        if waiting := self._waiting.get(selection_id):
            return dict(json.loads(waiting.row))
        deadline = min(time.time(), time_of(selection_id)) + _LATE_SECONDS
        while not (row := await self.store.get("records", selection_id)) and time.time() < deadline:
            await asyncio.sleep(_FLUSH_SECONDS / 4)
        fields = json.loads(row or await self.store.get("feedback", selection_id) or "{}")
        return {name: fields[name] for name in ("question", "shown") if fields.get(name)}

    async def rows(self, table: Table, namespace: str) -> AsyncIterator[list[str]]:
        """All of them, oldest first, a page at a time."""
        after = id_at(time.time() - self.seconds)
        while page := await self.store.page(table, namespace, after, _PAGE):
            yield list(page.values())
            after = max(page)

    async def outcomes(self, namespace: str) -> list[Outcome]:
        """Only what was shown and how it scored, which is small."""
        slim = {"question": None, "answer": None, "correction": None}
        pages = self.rows("feedback", namespace)
        return [Outcome(**json.loads(row) | slim) async for page in pages for row in page]

    async def flush(self) -> None:
        """If the store is down, the records are dropped, and only their count waits."""
        async with self._flushing:
            records, counts, self._counts = list(self._waiting.values()), self._counts, Counter()
            try:
                if counts:
                    await self.store.put_records(records, counts)
                self._stored.inc(len(records))
            except StoreError:
                self._dropped.inc(len(records))
                self._counts += counts
            for record in records:
                self._bytes -= len(self._waiting.pop(record.id).row)

    async def keep_flushing(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            await asyncio.shield(self.flush())

    async def keep_expiring(self) -> None:
        while True:
            with suppress(StoreError):
                await self.store.expire(id_at(time.time() - self.seconds))
            await asyncio.sleep(min(_EXPIRE_SECONDS, max(_FLUSH_SECONDS, self.seconds / 10)))


def _question(request: Request) -> dict[str, Any]:
    """As an example would hold it. One that is learned from it must pass the same filter."""
    fields: dict[str, Any] = {
        "input": request.query,
        "choices": request.choices,
        "image": request.image,
    }
    if request.messages:
        fields |= {"history": request.earlier, "steps": request.later}
    fields["metadata"] = {
        k: v for k, v in (request.filter or {}).items() if not isinstance(v, list)
    }
    return {name: value for name, value in fields.items() if value}
