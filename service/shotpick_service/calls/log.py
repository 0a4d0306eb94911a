"""Records every call through the gateway, masked, with its answer."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fastapi import HTTPException

from shotpick.schema.outcome import Feedback
from shotpick.traffic.calls import Question
from shotpick.traffic.records import CallMasker, CallRecord, harmless_for, masked_correction
from shotpick.values import digest
from shotpick_service.calls.counting import CallCounter
from shotpick_service.errors import try_later
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.outcomes.keeper import RecordKeeper
from shotpick_service.outcomes.redis_store import RedisStore
from shotpick_service.outcomes.selection_id import Provenance, id_at, time_of
from shotpick_service.outcomes.sqlite_store import SqliteStore
from shotpick_service.outcomes.store import FeedbackRows, OutcomeStore, RecordPage, SelectionRow
from shotpick_service.settings import ServerSettings

NAME = "@calls"
"""Stands in place of a selector's name. No selector can have it."""
_PAGE, _MOST_MERGED = 1000, 200
_ID = re.compile(r'"id":"([^"]*)"')
_WITH_FEEDBACK = "+"  # Opens the cursors of the pages that follow the records.


class CallLog(RecordKeeper):
    """The gateway's records. They belong to no selector, so they outlast a change of bundles."""

    def __init__(self, settings: ServerSettings, metrics: Metrics) -> None:
        folder = (settings.state_dir or Path(".shotpick-state")).absolute()
        store: OutcomeStore = (
            RedisStore(settings.redis, NAME, settings)
            if settings.redis
            else SqliteStore(folder, NAME, settings)
        )
        super().__init__(NAME, store, settings, metrics)
        keep = [settings.keep] if settings.keep else []
        harmless_for(None, [], keep)  # A wrong pattern is refused at the start.
        self._masker = CallMasker(keep, keep_values=settings.keep_values)
        self._counter = CallCounter(NAME)

    def new_id(self, namespace: str) -> str:
        return self.issue(Provenance(NAME, "call", namespace, ""))

    def keep(self, id: str, question: Question, answer: Any, facts: Mapping[str, Any]) -> None:
        """Record a call behind its response. `facts` are the record's fields that hold no text."""
        key = digest([self._secrets[-1], "tags"]).hex()

        def write() -> bytes:
            record = self._masker.record(question, answer, key, id=id, time=time_of(id), **facts)
            self._counter.count(record)
            return _as_row(record).encode()

        self.hold(id, facts["namespace"], len(question.system) + len(question.asked) + 2000, write)

    async def _count(self) -> None:
        self._counts += self._counter.taken()
        await super()._count()

    async def latest(self, namespace: str | None, cursor: str, limit: int) -> RecordPage:
        """Read the latest calls of a namespace. With None, read one page from all of them."""
        await self.flush()
        names = [namespace] if namespace is not None else await self.store.recording_namespaces()
        pages = [
            await self.store.records_before(n, cursor, limit) for n in sorted(names)[:_MOST_MERGED]
        ]
        rows = {_ID.search(row)[1]: row for page in pages for row in reversed(page.rows)}  # type: ignore[index]
        newest = [rows[id] for id in sorted(rows, reverse=True)[:limit]]
        return RecordPage(
            newest, pages[0].next if len(pages) == 1 and len(pages[0].rows) == limit else None
        )

    async def find(self, id: str) -> CallRecord | None:
        row = await self.stored(id)
        return CallRecord.model_validate_json(row) if row else None

    async def feed_back(
        self, record: CallRecord, origin: Provenance, body: Feedback, labels: Sequence[Any]
    ) -> None:
        """Store feedback with its call. The next `shotpick learn` lets it overrule the LLM."""
        correction = body.correction
        correction = None if correction is None else masked_correction(correction, record, labels)
        row = _as_row(record.model_copy(update={"score": body.score, "correction": correction}))
        rows = FeedbackRows(record.id, origin, body.score, row, None)
        match await self.store.put_feedback(rows, await self.store.get("feedback", record.id)):
            case "stored":  # That dropped the record, which is still to be listed.
                await self.store.put_records(
                    [SelectionRow(record.id, origin.namespace, row.encode())]
                )
            case "full":
                raise HTTPException(
                    409, "the stored feedback has reached its quota; erase the calls"
                )
            case "changed":
                raise try_later(503, "other feedback on this call has just arrived; retry")

    async def exported(self, namespace: str, cursor: str) -> tuple[list[str], str | None]:
        """Read a page of all calls: the records, and then the feedback, which stays longer."""
        if not cursor:
            await self.flush()
        if not cursor.startswith(_WITH_FEEDBACK):
            rows, following = await self.store.records_before(namespace, cursor, _PAGE)
            return rows, following or _WITH_FEEDBACK
        after = max(cursor[1:], id_at(time.time() - self.seconds))
        page = await self.store.page("feedback", namespace, after, _PAGE)
        return [*page.values()], _WITH_FEEDBACK + max(page) if page else None


def _as_row(record: CallRecord) -> str:
    fields = record.model_dump_json(exclude_defaults=True, exclude={"format"})
    return f'{{"format":{record.format},{fields[1:]}'
