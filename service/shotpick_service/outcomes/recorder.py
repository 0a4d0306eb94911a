"""Recording selections behind their responses, and forgetting them in time."""

import asyncio
import json
import secrets
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from shotpick import Demonstration, Request, Selector, Template
from shotpick.limits import MAX_EXAMPLE_CHARS
from shotpick.schema.outcome import Outcome, Usage
from shotpick_service.fairness import Share
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.outcomes.private import masked_record, up_to_date
from shotpick_service.outcomes.selection_id import Provenance, id_at, is_signed, time_of
from shotpick_service.outcomes.spending import spending_name
from shotpick_service.outcomes.store import OutcomeStore, SelectionRow, Table, update_setting
from shotpick_service.settings import ServerSettings
from shotpick_service.stores.errors import StoreError

_FLUSH_SECONDS, _POLL_SECONDS = 0.2, 1.0
_MOST_WAITING_BYTES = 16 << 20
_LATE_SECONDS = 1.5  # How long another replica may take to store a record.
_EXPIRE_SECONDS = 3600.0
_PAGE, _MOST_READ = 200, 50_000
_MOST_QUESTIONS, _LONGEST_QUESTION = 5000, 8192


class Recorder:
    """Issues one selector's selection ids, and keeps the records that feedback is joined to."""

    def __init__(
        self,
        name: str,
        store: OutcomeStore,
        settings: ServerSettings,
        metrics: Metrics,
        view: Callable[[str], Selector],
    ) -> None:
        """Set up the recorder. `view` gives what a namespace selects from."""
        self._view = view
        self.store, self._settings = store, settings
        self.seconds = settings.kept_seconds
        """How long rows are kept."""
        self._stored, self._dropped = (
            metrics.records.labels(name, result) for result in ("stored", "dropped")
        )
        self._tokens = metrics.llm_tokens
        self._secrets = [secrets.token_hex(32)]  # The last one signs.
        self._waiting: dict[str, SelectionRow] = {}
        self._room = Share(_MOST_WAITING_BYTES)
        self._counts: Counter[Provenance] = Counter()
        self._unconfirmed: tuple[str, Counter[Provenance]] | None = None
        self._flushing = asyncio.Lock()

    def issue(self, origin: Provenance) -> str:
        """Count a selection, and return its new id."""
        self._counts[Provenance(*origin[:4])] += 1
        return origin.issue(self._secrets[-1].encode())

    @staticmethod
    def record(
        request: Request, shown: Sequence[Demonstration], template: Template
    ) -> dict[str, Any]:
        """Write down what was asked, and which examples were shown."""
        ids = [example.id for example in shown if not example.pinned]
        return {"question": _question(request, template), "shown": ids}

    def masks(self, selector: Selector) -> bool:
        """Tell whether this selector's traffic is masked."""
        return not self._settings.keep_values and selector.model.template.values != "kept"

    async def current(self, rows: Iterable[str], namespace: str) -> list[str]:
        """Prepare stored rows to be shown. Those of an earlier release are masked again."""
        if not self.masks(view := self._view(namespace)):
            return [*rows]
        return await asyncio.to_thread(lambda: [up_to_date(row, view) for row in rows])

    def keep(self, selection_id: str, namespace: str, record: dict[str, Any]) -> None:
        """Store a record behind the response. It never waits, and may drop the record."""
        row = to_json(record)
        small = len(row) - len(record["question"].get("image", "")) <= MAX_EXAMPLE_CHARS
        if small and self._room.fits(namespace, len(row)):
            self._waiting[selection_id] = SelectionRow(selection_id, namespace, row)
            self._room.take(namespace, len(row))
        else:
            self._dropped.inc()

    def spent(self, origin: Provenance, usage: Usage) -> None:
        """Count the tokens that the LLM took for one of a version's selections."""
        for kind, count in {"replies": 1, **usage.model_dump()}.items():
            name = spending_name(origin.version, kind)
            self._counts[Provenance(origin.selector, name, origin.namespace, "")] += count
        for kind, count in usage:
            self._tokens.labels(origin.selector, origin.version, kind.removesuffix("_tokens")).inc(
                count
            )

    async def questions(self, namespace: str) -> list[dict[str, Any]]:
        """Read the latest questions that are on record, with or without feedback."""
        await self.flush()
        rows: deque[str] = deque(maxlen=_MOST_QUESTIONS // 2)
        async for page in self.rows("feedback", namespace):
            rows += (row for row in page if len(row) <= _LONGEST_QUESTION)
        records = await self.store.latest_records(namespace, _MOST_QUESTIONS - len(rows))
        found = [*rows, *await self.current(records, namespace)]
        return await asyncio.to_thread(
            lambda: [*filter(None, (json.loads(r)["question"] for r in found))]
        )

    async def issued(self, selection_id: str) -> bool:
        """Tell whether a replica issued this id: it is signed, or else it is on record."""
        if any(is_signed(selection_id, secret.encode()) for secret in self._secrets):
            return True
        tables: tuple[Table, ...] = ("records", "feedback")
        return any([await self.store.get(table, selection_id) for table in tables])

    async def record_of(self, selection_id: str) -> dict[str, Any]:
        """Return what is on record about a selection, or nothing if that was dropped."""
        if selection_id in self._waiting:
            await self.flush()
        # The gateway keeps a record only once the LLM has answered.
        answering = self._settings.upstream_timeout if self._settings.upstream else 0
        deadline = min(time.time(), time_of(selection_id) + answering) + _LATE_SECONDS
        get = self.store.get
        while not (
            row := await get("records", selection_id) or await get("feedback", selection_id)
        ):
            if time.time() >= deadline:
                return {}
            await asyncio.sleep(_FLUSH_SECONDS / 4)
        fields = json.loads(row)
        kept = ("question", "shown", "mask", *["answer", "usage"] * ("usage" in fields))
        return {name: fields[name] for name in kept if fields.get(name)}

    async def rows(self, table: Table, namespace: str) -> AsyncIterator[list[str]]:
        """Yield all of a namespace's rows, oldest first, a page at a time."""
        after = id_at(time.time() - self.seconds)
        while page := await self.store.page(table, namespace, after, _PAGE):
            yield await self.current(page.values(), namespace)
            after = max(page)

    async def outcomes(self, namespace: str) -> list[Outcome]:
        """Read the latest outcomes, with only what was shown and how it scored."""
        slim = {"question": None, "answer": None, "correction": None}
        found: deque[Outcome] = deque(maxlen=_MOST_READ)
        async for page in self.rows("feedback", namespace):
            found += (Outcome(**json.loads(row) | slim) for row in page)
        return list(found)

    async def erase(self, namespace: str | None) -> bool:
        """Remove a namespace's outcomes, or with None everyone's. Say if there were any."""
        await self.flush()
        await asyncio.sleep(0.002)  # Ids count milliseconds.
        return await self.store.erase(namespace, id_at(time.time()))

    async def flush(self) -> None:
        """Store what is waiting. If the store is down, records are dropped, and counts wait."""
        async with self._flushing:
            records = list(self._waiting.values())
            try:
                if records:
                    views = {name: self._view(name) for name in {r.namespace for r in records}}
                    masked = await asyncio.to_thread(self._masked, records, views)
                    await self.store.put_records(masked)
                self._stored.inc(len(records))
            except StoreError:
                self._dropped.inc(len(records))
            for record in records:
                self._room.take(record.namespace, -len(self._waiting.pop(record.id).row))
            with suppress(StoreError):
                await self._count()  # One that failed may have arrived, so it goes again unchanged.
                self._unconfirmed, self._counts = (secrets.token_hex(8), self._counts), Counter()
                await self._count()

    def _masked(
        self, records: list[SelectionRow], views: dict[str, Selector]
    ) -> list[SelectionRow]:
        return [
            one._replace(row=masked_record(one.row, one.id, views[one.namespace]))
            if self.masks(views[one.namespace])
            else one
            for one in records
        ]

    async def _count(self) -> None:
        if self._unconfirmed and self._unconfirmed[1]:
            await self.store.count(*self._unconfirmed)
        self._unconfirmed = None

    async def poll(self) -> None:
        """Agree with the other replicas on the secret that signs ids."""
        store, settings = self.store, self._settings
        with suppress(StoreError):
            if settings.record:
                shared = await update_setting(store, "secret", lambda old: old or self._secrets[-1])
                if shared and shared != self._secrets[-1]:
                    self._secrets = [self._secrets[-1], shared]

    def jobs(self) -> list[Coroutine[Any, Any, None]]:
        """Make its background work. Old rows go also when nothing new is recorded."""
        recording = [self._keep_flushing(), self._keep_polling()] if self._settings.record else []
        return [*recording, self._keep_expiring()]

    async def _keep_flushing(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            await asyncio.shield(self.flush())

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self.poll()

    async def _keep_expiring(self) -> None:
        while True:
            with suppress(StoreError):
                if self._settings.record:
                    await update_setting(self.store, "seconds", lambda old: str(self.seconds))
                elif self._settings.record_days is None:
                    self.seconds = float(await self.store.setting("seconds") or self.seconds)
                await self.store.expire(id_at(time.time() - self.seconds))
            await asyncio.sleep(min(_EXPIRE_SECONDS, max(_FLUSH_SECONDS, self.seconds / 10)))


def _question(request: Request, template: Template) -> dict[str, Any]:
    """Write a request as an example would hold it, with metadata that passes the same filter."""
    fields: dict[str, Any] = {
        "input": request.query,
        "choices": request.choices,
        "image": request.image,
        "context": template.contexts and request.context,
    }
    if request.messages:
        fields |= {"history": request.earlier, "steps": request.later}
    fields["metadata"] = request.filter
    return {name: value for name, value in fields.items() if value}
