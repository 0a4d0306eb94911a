"""Reading a whole history from a store, and writing one into it as a snapshot."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from itertools import count

from shotpick import Selector
from shotpick_service.edits.ledger import Ledger
from shotpick_service.edits.log import STAMP, Edit, EditLog, Snapshot, Tail
from shotpick_service.edits.pools import Pools
from shotpick_service.stores.errors import StoreError

_TRIES = 5


class Replay:
    """A ledger and the pools that it gives, taken forward together."""

    def __init__(self, ledger: Ledger, pools: Pools, report: Callable[[str], None]) -> None:
        self.ledger, self.pools, self._report = ledger, pools, report
        self.others: dict[str, Pools] = {}
        """The same examples under other versions of the bundle. It is replaced, never changed."""

    async def follow(self, tail: Tail) -> None:
        """Take in the edits that follow the ledger's revision."""
        first = self.ledger.revision + 1
        late = [e for n, e in enumerate(tail.edits, first) if e.namespace or n > self.pools.since]
        await self._apply(late)
        self.ledger.log = tail.log
        for edit in tail.edits:
            self.ledger.record(edit)

    async def restore(self, log: EditLog, snapshot: Snapshot) -> bool:
        """Begin with a snapshot. Return False if it was replaced while it was read."""
        for number in range(snapshot.chunks):
            if not (chunk := await log.chunk(snapshot.name, number)):
                return False
            await self._apply([chunk])
            self.ledger.record(chunk)
        self.ledger.log, self.ledger.revision = snapshot.log, snapshot.revision
        self.ledger.stamps = [
            snapshot.stamps[i : i + STAMP] for i in range(0, len(snapshot.stamps), STAMP)
        ]
        return True

    async def _apply(self, edits: Sequence[Edit]) -> None:
        def apply() -> tuple[dict[str, Pools], tuple[Pools, list[str]]]:
            others = {name: own.applied(edits)[0] for name, own in self.others.items()}
            return others, self.pools.applied(edits)

        self.others, (self.pools, misfits) = await asyncio.to_thread(apply)
        for problem in misfits:
            self._report(problem)

    def continues_in(self, tail: Tail) -> bool:
        """Tell whether a store, asked for what follows the ledger, has its history so far."""
        return not self.ledger.revision or (tail.log, tail.stamp) == (
            self.ledger.log,
            self.ledger.stamp,
        )


async def read_history(log: EditLog, base: Selector, report: Callable[[str], None]) -> Replay:
    """Lay all that a store holds over a bundle. Start again if the store changes meanwhile."""
    for _ in range(_TRIES):
        if replay := await _read_once(log, base, report):
            return replay
    raise StoreError("the edit store kept changing while it was read")


async def _read_once(log: EditLog, base: Selector, report: Callable[[str], None]) -> Replay | None:
    origin = base.manifest.origin
    tail = await log.read(origin.pool_revision if origin else 0)
    since = origin.pool_revision if origin and Ledger(tail.log).holds(origin, tail.stamp) else 0
    replay, goal = Replay(Ledger(), Pools(base, since), report), tail.head
    if tail.compacted and not (
        (found := await log.snapshot()) and await replay.restore(log, found)
    ):
        return None
    while replay.ledger.revision < goal:
        tail = await log.read(replay.ledger.revision)
        if not (tail.edits and replay.continues_in(tail)):
            return None
        await replay.follow(tail)
    return replay if replay.ledger.since(origin) == since else None


async def write_snapshot(log: EditLog, ledger: Ledger, pools: Pools) -> bool:
    """Store a ledger, which must not change meanwhile, in place of its edits.

    Return False if the store has another history, or a later snapshot.
    """
    name, chunks = uuid.uuid4().hex, map(Edit.encode, ledger.chunks(pools))
    for number in count():
        if not (stored := await asyncio.to_thread(next, chunks, "")):
            break
        await log.put_chunk(name, number, stored)
    return await log.commit(Snapshot(name, ledger.log or "", "".join(ledger.stamps), number))
