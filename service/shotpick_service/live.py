"""One served selector, kept in step with its edit log and its bundle's folder."""

import asyncio
import logging
import random
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from shotpick import BundleError, Request, Selector, ShotpickError
from shotpick.bundle import read_manifest
from shotpick.bundle.versions import versions_of
from shotpick.encoders import Encoder
from shotpick.pool.segment import QUERY
from shotpick.runtime.device import DeviceChoice
from shotpick_service.edits import Edit, EditLog, StoreError, Tail
from shotpick_service.edits.history import Replay, read_history, write_snapshot
from shotpick_service.edits.keyed import pack
from shotpick_service.edits.ledger import Ledger
from shotpick_service.edits.log import AnotherLogError
from shotpick_service.edits.pools import Pools
from shotpick_service.edits.sqlite_log import SqliteLog
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.rollouts.mirror import mirrored
from shotpick_service.rollouts.traffic import KNN

logger = logging.getLogger("shotpick.service")

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 5.0
_MOST_LAG = 100  # Edits behind the log, past which a replica stops being ready.
_COMPACT_AFTER, _COMPACT_SHARE = 1000, 0.05  # Edits since the snapshot; and of the rows in it.
_RELATED_SHARE = 0.1
_LISTED_IDS = 100
_ENCODERS: WeakValueDictionary[object, Encoder] = WeakValueDictionary()


class UnknownVersionError(BundleError):
    """Neither the bundle's folder nor the earlier versions beside it hold that one."""


class Snapshot(NamedTuple):
    """Replaced whole, so that a request sees one consistent state."""

    base: Selector
    """The bundle with no edits."""
    ledger: Ledger
    """Only which history this is: its log, revision and last stamp."""
    selector: Selector
    own: Pools | None = None
    others: Mapping[str, Pools] = MappingProxyType({})
    """The other versions that are loaded."""

    @property
    def pools(self) -> Pools:
        return self.own or Pools(self.selector)

    def has(self, version: str) -> bool:
        return version in (KNN, self.base.manifest.version) or version in self.others

    def view(self, namespace: str | None, version: str | None = None) -> Selector:
        """What a request selects from. Only the event loop may call it."""
        found = self.others.get(version or "", self.pools).view(namespace)
        return found.as_knn if version == KNN else found


class LiveSelector:
    def __init__(
        self,
        name: str,
        folder: Path,
        device: DeviceChoice,
        log: EditLog,
        metrics: Metrics,
        earlier: SqliteLog | None = None,
    ) -> None:
        """`earlier` is a store whose edits, if it has any, are first moved into `log`."""
        self.name, self.log, self._earlier = name, log, earlier
        self.folder, self._device, self._metrics = folder, device, metrics
        base = self._load(folder)
        self._serve(base, Replay(Ledger(), Pools(base), self._left_out))
        self.store_up, self.problem = True, ""
        self._caught_up = False
        self._tail = Tail()
        self._reload_after = 0.0
        self._changing, self._reloading, self._compacting = (
            asyncio.Lock(),
            asyncio.Lock(),
            asyncio.Lock(),
        )
        self._wanted = asyncio.Event()

    @property
    def ready(self) -> bool:
        """Once caught up it stays ready without its store, so an outage removes no replica."""
        return self._caught_up and self._tail.head - self.now.ledger.revision <= _MOST_LAG

    async def edit(self, edit: Edit) -> int:
        """Returns once the edit is durable and this replica serves it."""
        if not self._caught_up:
            await self.catch_up()
        if edit.add:
            selector = self.now.selector
            rows = await asyncio.to_thread(selector.model.segment, edit.add)
            edit = replace(edit, keyed=pack(rows, selector.manifest.version))
        try:
            revision = await self.log.append(edit, self.now.ledger.log)
        except AnotherLogError:
            await self.catch_up()
            revision = await self.log.append(edit, self.now.ledger.log)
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
        if self._earlier:
            await self._move_in(self._earlier)
        goal = None
        while goal is None or self.now.ledger.revision < goal:
            seen = self.now
            # No lock is held, since the store may hang.
            tail = await self.log.read(seen.ledger.revision)
            async with self._changing:
                if self.now is not seen:
                    goal = tail.head if goal is None and tail.stamp == seen.ledger.stamp else goal
                    continue
                self._tail, replay = tail, self._replay
                goal = tail.head if goal is None else min(goal, tail.head)
                if replay.ledger.revision and tail.log is None:
                    await self._put_back()
                    goal = None
                elif (
                    not (self._caught_up and replay.continues_in(tail))
                    or tail.compacted > seen.ledger.revision
                ):
                    await self._start_over()
                    goal = min(goal, self.now.ledger.revision)
                elif tail.edits:
                    await replay.follow(tail)
                    if replay.ledger.since(seen.base.manifest.origin) != replay.pools.since:
                        # The log has reached the bundle's export after all.
                        await self._start_over()
                    else:
                        self._serve(seen.base, replay)

    async def compact(self, *, scrub: bool = False) -> int:
        """Put a snapshot in place of the edits so far, and return its revision."""
        async with self._compacting:
            await self.catch_up()
            async with self._changing:
                ledger, pools = self._replay.ledger.copy(), self._replay.pools
            if ledger.revision and not await write_snapshot(self.log, ledger, pools):
                raise StoreError("another replica changed the store while it was compacted")
            if scrub:
                await self.log.scrub()
            return ledger.revision

    async def reload(self, *, announce: bool = True, force: bool = False) -> None:
        """Load, verify, warm up, replay the edits, swap. Any failure leaves the old one serving."""
        async with self._reloading:
            try:
                await self._reload(announce, force)
            except ShotpickError as error:
                self._metrics.reloads.labels(self.name, "failed").inc()
                self._log(logging.ERROR, f"reload failed: {error}")
                raise
            self._metrics.reloads.labels(self.name, "done").inc()
            self._log(logging.INFO, f"serving version {self.now.base.manifest.version}")

    async def load_version(self, version: str) -> None:
        """Serve another version too, from the same examples, until the next reload."""
        if self.now.has(version):
            return
        async with self._reloading:
            found = await asyncio.to_thread(versions_of, self.folder)
            if version not in found:
                known = dict.fromkeys([self.now.base.manifest.version, *found, KNN])
                raise UnknownVersionError(f"there is no version {version}; use {', '.join(known)}")
            if self.now.has(version):
                return
            other = await asyncio.to_thread(self._load, found[version][0])
            async with self._changing:
                replay = self._replay
                try:
                    pools = await asyncio.to_thread(mirrored, other, replay.pools)
                except BundleError as error:
                    raise BundleError(f"version {version} cannot be served: {error}") from None
                kept = {name: own for name, own in replay.others.items() if name in found}
                replay.others = kept | {version: pools}
                self._serve(self.now.base, replay)

    async def poll(self) -> None:
        """Take in other replicas' edits and calls to reload. An outage is logged, not raised."""
        try:
            await self.catch_up()
        except StoreError as error:
            if self.store_up:
                self._log(logging.ERROR, f"{error}; selection goes on, and edits get 503")
            self.store_up, self.problem = False, str(error)
            return
        if not self.store_up:
            self._log(logging.INFO, "the edit store is back")
        self.store_up, self.problem = True, ""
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
                logger.exception("could not apply edits", extra={"fields": {"selector": self.name}})
                self._metrics.errors.labels("internal").inc()
                await asyncio.sleep(_RETRY_SECONDS)

    async def keep_compact(self) -> None:
        """Compact whenever the log has grown long, until cancelled. Replicas look at odd times."""
        while True:
            await asyncio.sleep(random.uniform(0.5, 1.5))
            ledger = self._replay.ledger
            rows = len(ledger.latest) + sum(map(len, ledger.namespaces.values()))
            if self._tail.head - self._tail.compacted > max(_COMPACT_AFTER, _COMPACT_SHARE * rows):
                try:
                    await self.compact()
                except StoreError as error:
                    self._log(logging.WARNING, f"could not compact the edit log: {error}")
                    await asyncio.sleep(10 * _RETRY_SECONDS)

    def _serve(self, base: Selector, replay: Replay) -> None:
        self._replay, ledger = replay, replay.ledger
        place = Ledger(ledger.log, ledger.revision, stamps=ledger.stamps[-1:])
        self.now = Snapshot(base, place, replay.pools.shared, replay.pools, replay.others)

    async def _start_over(self) -> None:
        """Serve what the store holds, and say how that differs from what was served."""
        base, before = self.now.base, self._replay.ledger
        replay = await read_history(self.log, base, self._left_out)
        if before.revision and replay.ledger.log is None:
            raise StoreError("the edit store was wiped while it was read")
        self._serve(base, replay)
        after = replay.ledger
        if before.stamps != after.stamps[: before.revision]:
            lost = {
                space or "(shared)": ids[:_LISTED_IDS]
                for space, ids in before.lost_in(after).items()
            }
            self._mismatch(
                "rolled_back",
                f"the edit store was restored or replaced, and is followed; edits up to revision "
                f"{before.revision} are lost. Send those of the listed ids again",
                lost=lost,
            )
        if not self._caught_up or before.stamps != after.stamps[: before.revision]:
            self._check_origin()
        self._caught_up = True

    async def _put_back(self) -> None:
        """A store that is empty gets this replica's copy. If two try, the first one counts."""
        replay = self._replay
        if await write_snapshot(self.log, replay.ledger, replay.pools):
            self._mismatch(
                "wiped",
                f"the edit store was wiped, and this replica has put back its copy, at revision "
                f"{replay.ledger.revision}. To drop all edits, stop every server first",
            )
        elif (await self.log.read(0)).log is None:
            raise StoreError("the edit store was wiped, and did not keep this replica's copy")

    async def _move_in(self, earlier: SqliteLog) -> None:
        async with self._changing:
            if self._earlier and (await earlier.read(0)).log:
                replay = await read_history(earlier, self.now.base, self._left_out)
                if not replay.continues_in(await self.log.read(replay.ledger.revision)):
                    if (await self.log.read(0)).log or not await write_snapshot(
                        self.log, replay.ledger, replay.pools
                    ):
                        raise StoreError(
                            f"both {earlier} and Redis hold edits of {self.name}. Export from the "
                            f"one that you do not keep, and then remove that file or use an empty "
                            f"Redis"
                        )
                    self._log(
                        logging.INFO,
                        f"moved {replay.ledger.revision} edits from {earlier} to Redis",
                    )
                # On a read-only disk it stays, and is found to be moved.
                with suppress(StoreError):
                    await earlier.forget()
            await earlier.close()
            self._earlier = None

    def _check_origin(self) -> None:
        origin, ledger = self.now.base.manifest.origin, self._replay.ledger
        if origin and origin.log and origin.log == ledger.log and not ledger.holds(origin):
            self._mismatch(
                "bundle",
                f"the bundle holds edits up to revision {origin.pool_revision} of a history that "
                "the store no longer has, so all the store's edits are laid over it. Export and "
                "rebuild to settle it",
            )

    async def _reload(self, announce: bool, force: bool) -> None:
        base = await asyncio.to_thread(self._load, self.folder)
        async with self._changing:
            ledger = self._replay.ledger
            pools, misfits = await asyncio.to_thread(ledger.pools_over, base, self._replay.pools)
            if misfits:
                raise BundleError(
                    f"{len(misfits)} live examples do not fit the new bundle: {misfits[0]}. "
                    "Remove them, or serve the bundle under another name"
                )
            if not (force or await asyncio.to_thread(self._is_related, base)):
                raise BundleError(
                    "the new bundle shares hardly any question with the served pool, whose edits "
                    "would be laid over it. If it is the right one, reload with ?force=true"
                )
            if announce:
                await self.log.announce_reload(f"{base.manifest.version} {uuid.uuid4().hex}")
                self._tail = replace(self._tail, reload=None)
            self._serve(base, Replay(ledger, pools, self._left_out))
            self._check_origin()

    def _is_related(self, new: Selector) -> bool:
        origin, asked = (
            new.manifest.origin,
            (new.pool.facts[QUERY], self.now.selector.pool.facts[QUERY]),
        )
        if origin and origin.log and origin.log == self.now.ledger.log:
            return True
        return bool(np.isin(*asked).sum() >= _RELATED_SHARE * min(map(len, asked)))

    async def _follow_reload(self) -> None:
        """The announced version may reach this replica's folder later than the call does."""
        version = (self._tail.reload or "").partition(" ")[0]
        if version in ("", self.now.base.manifest.version) or self._reloading.locked():
            return
        if time.monotonic() > self._reload_after and read_manifest(self.folder).version == version:
            self._reload_after = time.monotonic() + _RETRY_SECONDS
            await self.reload(announce=False, force=True)
            self._reload_after = 0.0

    def _load(self, folder: Path) -> Selector:
        selector = Selector.load(folder, device=self._device, name=self.name, encoders=_ENCODERS)
        if not len(selector.pool):
            return selector
        request = Request.about(selector.pool.example(0), min_shots=selector.manifest.max_shots)
        try:
            selector.run([request])
        except Exception as error:  # Whatever a broken graph raises, it must not be served.
            raise BundleError(f"{folder} loads but cannot select: {error}") from None
        return selector

    def _mismatch(self, kind: str, text: str, **fields: object) -> None:
        self._metrics.mismatches.labels(self.name, kind).inc()
        self._log(logging.ERROR, text, **fields)

    def _left_out(self, problem: str) -> None:
        self._log(logging.ERROR, f"left out an edit: {problem}")

    def _log(self, level: int, text: str, **fields: object) -> None:
        logger.log(level, "%s", text, extra={"fields": {"selector": self.name, **fields}})
