"""Stores records behind their responses, signs their ids, and forgets them in time."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from shotpick_service.fairness import Share
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.outcomes.selection_id import Provenance, id_at, is_signed, time_of
from shotpick_service.outcomes.store import OutcomeStore, SelectionRow, Table, update_setting
from shotpick_service.settings import ServerSettings
from shotpick_service.stores.errors import StoreError

_FLUSH_SECONDS, _POLL_SECONDS = 0.2, 1.0
_MOST_WAITING_BYTES = 16 << 20
_LATE_SECONDS = 1.5  # How long another replica may take to store a record.
_EXPIRE_SECONDS = 3600.0

logger = logging.getLogger("shotpick.service")


class _Waiting(NamedTuple):
    namespace: str
    size: int
    write: Callable[[], bytes]


class RecordKeeper:
    """Keeps the records of one store: a selector's selections, or the gateway's calls."""

    def __init__(
        self, name: str, store: OutcomeStore, settings: ServerSettings, metrics: Metrics
    ) -> None:
        self.store, self._settings = store, settings
        self.seconds = settings.kept_seconds
        """How long rows are kept."""
        self._stored, self._dropped = (
            metrics.records.labels(name, result) for result in ("stored", "dropped")
        )
        self._secrets = [secrets.token_hex(32)]  # The last one signs.
        self._waiting: dict[str, _Waiting] = {}
        self._room = Share(_MOST_WAITING_BYTES)
        self._counts: Counter[Provenance] = Counter()
        self._unconfirmed: tuple[str, Counter[Provenance]] | None = None
        self._flushing = asyncio.Lock()

    def issue(self, origin: Provenance) -> str:
        """Count a selection, and return its new id."""
        self._counts[Provenance(*origin[:4])] += 1
        return origin.issue(self._secrets[-1].encode())

    def hold(self, id: str, namespace: str, size: int, write: Callable[[], bytes]) -> None:
        """Store a record behind the response. It never waits, and may drop the record.

        `write` masks it, in another thread.
        """
        if self._room.fits(namespace, size):
            self._waiting[id] = _Waiting(namespace, size, write)
            self._room.take(namespace, size)
        else:
            self._dropped.inc()

    async def issued(self, selection_id: str) -> bool:
        """Tell whether a replica issued this id: it is signed, or else it is on record."""
        if any(is_signed(selection_id, secret.encode()) for secret in self._secrets):
            return True
        tables: tuple[Table, ...] = ("records", "feedback")
        return any([await self.store.get(table, selection_id) for table in tables])

    async def stored(self, id: str) -> str | None:
        """Read the record or the feedback under an id. Wait if it may still be on its way."""
        if id in self._waiting:
            await self.flush()
        # The gateway keeps a record only once the LLM has answered.
        answering = self._settings.upstream_timeout if self._settings.upstream else 0
        deadline, get = min(time.time(), time_of(id) + answering) + _LATE_SECONDS, self.store.get
        while not (row := await get("records", id) or await get("feedback", id)):
            if time.time() >= deadline:
                return None
            await asyncio.sleep(_FLUSH_SECONDS / 4)
        return row

    async def erase(self, namespace: str | None) -> bool:
        """Remove a namespace's outcomes, or with None everyone's. Say if there were any."""
        await self.flush()
        await asyncio.sleep(0.002)  # Ids count milliseconds.
        return await self.store.erase(namespace, id_at(time.time()))

    async def flush(self) -> None:
        """Store what is waiting. If the store is down, records are dropped, and counts wait."""
        async with self._flushing:
            waiting, stored = dict(self._waiting), 0
            with suppress(StoreError):
                if waiting and (rows := await asyncio.to_thread(_written, waiting)):
                    await self.store.put_records(rows)
                    stored = len(rows)
            self._stored.inc(stored)
            self._dropped.inc(len(waiting) - stored)
            for id, one in waiting.items():
                self._room.take(one.namespace, -self._waiting.pop(id).size)
            with suppress(StoreError):
                await self._count()  # One that failed may have arrived, so it goes again unchanged.
                self._unconfirmed, self._counts = (secrets.token_hex(8), self._counts), Counter()
                await self._count()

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


def _written(waiting: dict[str, _Waiting]) -> list[SelectionRow]:
    rows = []
    for id, (namespace, _, write) in waiting.items():
        try:
            rows.append(SelectionRow(id, namespace, write()))
        except Exception as error:  # One odd record must not cost the others, nor show its text.
            logger.warning("a record was dropped: %s", type(error).__name__)
    return rows
