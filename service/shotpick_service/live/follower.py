"""Following a selector's edit log, also when its store is restored, wiped or down."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from shotpick import BundleError, Selector
from shotpick_service.edits.history import Replay, read_history, write_snapshot
from shotpick_service.edits.ledger import Ledger
from shotpick_service.edits.log import EditLog, Tail
from shotpick_service.edits.pools import Pools
from shotpick_service.edits.sqlite_log import SqliteLog
from shotpick_service.live.mirror import mirrored
from shotpick_service.live.served import Served
from shotpick_service.monitoring.logs import about
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.stores.errors import StoreError

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 5.0
_MOST_LAG = 100  # Edits behind the log, past which a replica stops being ready.
_COMPACT_AFTER, _COMPACT_SHARE = 1000, 0.05  # Edits since the snapshot; and of the rows in it.
_COMPACT_BYTES = 32 << 20
_LISTED_IDS = 100


class LogFollower:
    """Keeps `now` equal to a bundle with every edit of its log laid over it."""

    def __init__(
        self, base: Selector, log: EditLog, metrics: Metrics, earlier: SqliteLog | None = None
    ) -> None:
        """Set up the follower.

        `earlier` is a store whose edits, if it has any, are first moved into `log`.
        """
        self.log, self._earlier, self._metrics = log, earlier, metrics
        self._name, self._say = base.name, about(base.name)
        self._serve(base, Replay(Ledger(), Pools(base), self._left_out))
        self.problem = ""
        """Why the store does not answer, while it does not."""
        self._caught_up, self._tail = False, Tail()
        self._changing, self._compacting = asyncio.Lock(), asyncio.Lock()
        self._wanted = asyncio.Event()

    @property
    def ready(self) -> bool:
        """Whether it has caught up. An outage after that does not count, so it stops no replica."""
        return self._caught_up and self._tail.head - self.now.position.revision <= _MOST_LAG

    async def wait_for(self, revision: int, seconds: float) -> bool:
        """Wait until a revision is served. Return False if the time runs out."""
        deadline = time.monotonic() + seconds
        while self.now.position.revision < revision and time.monotonic() < deadline:
            self._wanted.set()
            await asyncio.sleep(0.01)
        return self.now.position.revision >= revision

    async def catch_up(self) -> None:
        """Apply every edit that the log held when this was called."""
        if self._earlier:
            await self._move_in(self._earlier)
        goal = None
        while goal is None or self.now.position.revision < goal:
            seen = self.now
            # No lock is held, since the store may hang.
            tail = await self.log.read(seen.position.revision)
            async with self._changing:
                if self.now is not seen:
                    goal = tail.head if goal is None and tail.stamp == seen.position.stamp else goal
                    continue
                self._tail, replay = tail, self._replay
                goal = tail.head if goal is None else min(goal, tail.head)
                if replay.ledger.revision and tail.log is None:
                    await self._put_back()
                    goal = None
                elif (
                    not (self._caught_up and replay.continues_in(tail))
                    or tail.compacted > seen.position.revision
                ):
                    await self._start_over()
                    goal = min(goal, self.now.position.revision)
                elif tail.edits:
                    await replay.follow(tail)
                    if replay.ledger.since(seen.base.manifest.origin) != replay.pools.since:
                        # The log has reached the bundle's export after all.
                        await self._start_over()
                    else:
                        self._serve(seen.base, replay)

    async def rebase(
        self, base: Selector, approve: Callable[[list[str]], Awaitable[None]] | None = None
    ) -> None:
        """Lay the edits over another bundle, and serve that.

        `approve` is told why any example does not fit it, and may raise to keep the old one.
        """
        async with self._changing:
            ledger = self._replay.ledger
            pools, misfits = await asyncio.to_thread(ledger.pools_over, base, self._replay.pools)
            if approve:
                await approve(misfits)
            for problem in misfits:
                self._left_out(problem)
            self._serve(base, Replay(ledger, pools, self._left_out))
            self._check_origin()

    async def add_version(self, other: Selector, keep: set[str]) -> None:
        """Serve another version from the same examples too. Unload those that are not in `keep`."""
        async with self._changing:
            replay, version = self._replay, other.manifest.version
            try:
                pools = await asyncio.to_thread(mirrored, other, replay.pools)
            except BundleError as error:
                raise BundleError(f"version {version} cannot be served: {error}") from None
            kept = {name: own for name, own in replay.others.items() if name in keep}
            replay.others = kept | {version: pools}
            self._serve(self.now.base, replay)

    async def current_ledger(self) -> tuple[Ledger, Pools]:
        """Catch up, and return a copy of the ledger with the pools that it gives."""
        await self.catch_up()
        async with self._changing:
            return self._replay.ledger.copy(), self._replay.pools

    async def compact(self) -> int:
        """Put a snapshot in place of the edits so far, and return its revision."""
        async with self._compacting:
            ledger, pools = await self.current_ledger()
            if ledger.revision and not await write_snapshot(self.log, ledger, pools):
                raise StoreError("another replica changed the store while it was compacted")
            return ledger.revision

    async def poll(self) -> None:
        """Take in other replicas' edits. An outage is logged, not raised."""
        try:
            await self.catch_up()
        except StoreError as error:
            if not self.problem:
                self._say(logging.ERROR, f"{error}; selection goes on, and edits get 503")
            self.problem = str(error)
            return
        if self.problem:
            self._say(logging.INFO, "the edit store is back")
        self.problem = ""

    async def follow(self) -> None:
        """Poll until cancelled, and sooner whenever a request waits for a revision."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._wanted.wait()
            self._wanted.clear()
            try:
                await self.poll()
            except Exception:
                self._say(logging.ERROR, "could not apply edits", exc_info=True)
                self._metrics.errors.labels("internal").inc()
                await asyncio.sleep(_RETRY_SECONDS)

    async def keep_compact(self) -> None:
        """Compact whenever the log has grown long, until cancelled. Replicas look at odd times."""
        snapshot, read_by_then = self._tail.compacted, 0
        while True:
            await asyncio.sleep(random.uniform(0.5, 1.5))
            ledger = self._replay.ledger
            if self._tail.compacted != snapshot or ledger.read_bytes < read_by_then:
                snapshot, read_by_then = self._tail.compacted, ledger.read_bytes
            rows = sum(map(len, ledger.entries.values()))
            long = self._tail.head - snapshot > max(_COMPACT_AFTER, _COMPACT_SHARE * rows)
            large = ledger.read_bytes - read_by_then > max(_COMPACT_BYTES, ledger.sizes.total() / 2)
            try:
                if long or large:
                    await self.compact()
            except StoreError as error:
                self._say(logging.WARNING, f"could not compact the edit log: {error}")
                await asyncio.sleep(10 * _RETRY_SECONDS)

    def _serve(self, base: Selector, replay: Replay) -> None:
        self._replay, ledger = replay, replay.ledger
        self.now = Served(
            base, ledger.position, replay.pools, replay.others, dict(ledger.touched), ledger
        )

    async def _start_over(self) -> None:
        """Serve what the store holds, and say how that differs from what was served."""
        base, before = self.now.base, self._replay.ledger
        replay = await read_history(self.log, base, self._left_out)
        if before.revision and replay.ledger.log is None:
            raise StoreError("the edit store was wiped while it was read")
        self._serve(base, replay)
        if forked := before.stamps != replay.ledger.stamps[: before.revision]:
            lost = before.lost_in(replay.ledger).items()
            self._mismatch(
                "rolled_back",
                f"the edit store was restored or replaced, and is followed; edits up to revision "
                f"{before.revision} are lost. Send those of the listed ids again",
                lost={space or "(shared)": ids[:_LISTED_IDS] for space, ids in lost},
            )
        if forked or not self._caught_up:
            self._check_origin()
        self._caught_up = True

    async def _put_back(self) -> None:
        """Give an empty store this replica's copy. If two replicas try, the first one counts."""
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
                ledger = replay.ledger
                if not replay.continues_in(await self.log.read(ledger.revision)):
                    in_use = (await self.log.read(0)).log
                    if in_use or not await write_snapshot(self.log, ledger, replay.pools):
                        raise StoreError(
                            f"both {earlier} and Redis hold edits of {self._name}. Export from "
                            f"the one that you do not keep, and then remove that file or use an "
                            f"empty Redis"
                        )
                    self._say(
                        logging.INFO, f"moved {ledger.revision} edits from {earlier} to Redis"
                    )
                with suppress(
                    StoreError
                ):  # On a read-only disk it stays, and is found to be moved.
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

    def _mismatch(self, kind: str, text: str, **fields: object) -> None:
        self._metrics.mismatches.labels(self._name, kind).inc()
        self._say(logging.ERROR, text, **fields)

    def _left_out(self, problem: str) -> None:
        self._say(logging.ERROR, f"left out an edit: {problem}")
