"""One served selector, kept in step with its edit log and its bundle's folder."""

import asyncio
import logging
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shotpick import BundleError, Request, Selector, ShotpickError
from shotpick.bundle import read_manifest
from shotpick.runtime.device import DeviceChoice
from shotpick_service.edits import Edit, EditLog, StoreError
from shotpick_service.edits.ledger import Ledger
from shotpick_service.metrics import Metrics

logger = logging.getLogger("shotpick.service")

_POLL_SECONDS = 0.2
_RELOAD_RETRY_SECONDS = 5.0
_MOST_LAG = 100  # Edits behind the log, past which a replica stops being ready.


class Snapshot(NamedTuple):
    """Replaced whole, so that a request sees one consistent state."""

    base: Selector
    """The bundle with no edits."""
    ledger: Ledger
    selector: Selector


class LiveSelector:
    def __init__(
        self, name: str, folder: Path, device: DeviceChoice, log: EditLog, metrics: Metrics
    ) -> None:
        self.name, self.log = name, log
        self._folder, self._device, self._metrics = folder, device, metrics
        base = self._load()
        self.now = Snapshot(base, Ledger(), base)
        self.store_up = True
        self._caught_up = False
        self._head = 0
        self._reload_wanted: str | None = None
        self._reload_done: str | None = None
        self._reload_after = 0.0
        self._changing, self._reloading = asyncio.Lock(), asyncio.Lock()
        self._wanted = asyncio.Event()

    @property
    def ready(self) -> bool:
        """Once caught up it stays ready without its store, so an outage removes no replica."""
        return self._caught_up and self._head - self.now.ledger.revision <= _MOST_LAG

    async def edit(self, edit: Edit) -> int:
        """Returns once the edit is durable and this replica serves it."""
        revision = await self.log.append(edit)
        await self.catch_up()
        return revision

    async def wait_for(self, revision: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.now.ledger.revision < revision and time.monotonic() < deadline:
            self._wanted.set()
            await asyncio.sleep(0.01)
        return self.now.ledger.revision >= revision

    async def catch_up(self) -> None:
        """Apply every edit that the log held when this was called."""
        goal = None
        while goal is None or self.now.ledger.revision < goal:
            seen = self.now.ledger
            tail = await self.log.read(seen.revision)  # With no lock held: the store may hang.
            async with self._changing:
                base, ledger, selector = self.now
                if ledger is not seen:
                    goal = tail.head if goal is None and tail.log == ledger.log else goal
                    continue
                if ledger.revision and (tail.log != ledger.log or tail.head < ledger.revision):
                    logger.error("the edit log was wiped or rolled back", extra=self._about)
                    self.now, goal = Snapshot(base, Ledger(), base), None
                    continue
                self._head, self._reload_wanted = tail.head, tail.reload
                goal = tail.head if goal is None else min(goal, tail.head)
                if tail.edits:
                    ledger = Ledger(tail.log, ledger.revision, ledger.latest).extended(tail.edits)
                    selector, misfits = await asyncio.to_thread(ledger.applied_to, selector)
                    for problem in misfits:
                        logger.error("left out an edit: %s", problem, extra=self._about)
                    self.now = Snapshot(base, ledger, selector)
        if not self._caught_up:  # A call from before this process started is not for it.
            self._caught_up, self._reload_done = True, self._reload_wanted

    async def reload(self, *, announce: bool = True) -> None:
        """Load, verify, warm up, replay the edits, swap. Any failure leaves the old one serving."""
        async with self._reloading:
            try:
                await self._reload(announce)
            except ShotpickError as error:
                self._metrics.reloads.labels(self.name, "failed").inc()
                logger.error("reload failed: %s", error, extra=self._about)
                raise
            self._metrics.reloads.labels(self.name, "done").inc()
            logger.info("serving version %s", self.now.base.manifest.version, extra=self._about)

    async def _reload(self, announce: bool) -> None:
        base = await asyncio.to_thread(self._load)
        async with self._changing:
            ledger = self.now.ledger
            selector, misfits = await asyncio.to_thread(ledger.applied_to, base)
            if misfits:
                raise BundleError(
                    f"{len(misfits)} live examples do not fit the new bundle: {misfits[0]}. "
                    "Remove them, or serve the bundle under another name"
                )
            if announce:
                await self.log.announce_reload(f"{base.manifest.version} {uuid.uuid4().hex}")
            self.now = Snapshot(base, ledger, selector)

    async def poll(self) -> None:
        """Take in other replicas' edits and calls to reload. An outage is logged, not raised."""
        try:
            await self.catch_up()
        except StoreError as error:
            if self.store_up:
                logger.error("%s; selection goes on, and edits get 503", error, extra=self._about)
            self.store_up = False
            return
        if not self.store_up:
            logger.info("the edit store is back", extra=self._about)
        self.store_up = True
        with suppress(ShotpickError):  # Either logged by reload, or a folder in mid-copy.
            await self._follow_reload()

    async def follow(self) -> None:
        """Poll until cancelled, and sooner whenever a request waits for a revision."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), _POLL_SECONDS)
            self._wanted.clear()
            try:
                await self.poll()
            except Exception:
                logger.exception("could not apply edits", extra=self._about)
                self._metrics.errors.labels("internal").inc()
                await asyncio.sleep(_RELOAD_RETRY_SECONDS)

    async def _follow_reload(self) -> None:
        """The announced version may reach this replica's folder later than the call does."""
        call = self._reload_wanted
        if call in (None, self._reload_done) or self._reloading.locked():
            return
        version = str(call).split()[0]
        if version == self.now.base.manifest.version:
            self._reload_done = call
        elif (
            time.monotonic() > self._reload_after and read_manifest(self._folder).version == version
        ):
            self._reload_after = time.monotonic() + _RELOAD_RETRY_SECONDS
            await self.reload(announce=False)
            self._reload_after = 0.0

    def _load(self) -> Selector:
        selector = Selector.load(self._folder, device=self._device, name=self.name)
        if not len(selector.pool):
            return selector
        request = Request.about(selector.pool.example(0), min_shots=selector.manifest.max_shots)
        try:
            selector.run([request])
        except Exception as error:  # Whatever a broken graph raises, it must not be served.
            raise BundleError(f"{self._folder} loads but cannot select: {error}") from None
        return selector

    @property
    def _about(self) -> dict[str, dict[str, str]]:
        return {"fields": {"selector": self.name}}
