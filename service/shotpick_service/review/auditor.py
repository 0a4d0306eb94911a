"""Running audits for the console, and remembering which examples a reviewer found fine."""

import asyncio
import json
from dataclasses import replace

from cachetools import TTLCache
from fastapi import HTTPException

from shotpick import Example
from shotpick.audit import Finding, audit
from shotpick.pool import Pool
from shotpick.pool.segment import CONTENT, ID
from shotpick.values import fingerprint
from shotpick_service.edits.changes import existing
from shotpick_service.fairness import Share, Turns
from shotpick_service.live.served import Served
from shotpick_service.live_selector import LiveSelector
from shotpick_service.outcomes.store import unnamed, update_setting

_MOST_EXAMPLES, _MOST_BYTES = 20_000, 64 << 20
_MOST_WAITING = 32


class Auditor:
    """Runs one audit at a time, with the namespaces taking turns."""

    def __init__(self) -> None:
        self._turns, self._waiting = Turns(), Share(_MOST_WAITING, "too many audits are waiting")
        self._latest: TTLCache[tuple[str, str], tuple[Pool, list[Finding]]] = TTLCache(4, 300)

    async def findings(
        self, live: LiveSelector, now: Served, namespace: str, *, reuse: bool
    ) -> list[Finding]:
        """Rank a pool's suspect examples. With `reuse`, this very pool's last audit will do."""
        pool, key = now.pools.pool(namespace), (live.name, namespace)
        latest = self._latest.get(key)
        if not (reuse and latest and latest[0] is pool):
            with self._waiting.holding(namespace):
                async with self._turns.taking(namespace):
                    await asyncio.to_thread(_check_size, pool)
                    outcomes = await live.recorder.outcomes(namespace)
                    selector = replace(now.selector, pool=pool)
                    latest = self._latest[key] = (
                        pool,
                        await asyncio.to_thread(audit, selector, outcomes),
                    )
        fine = await _marks(live, namespace)
        return await asyncio.to_thread(
            lambda: [found for found in latest[1] if _mark(found.example) not in fine]
        )


async def fine_ids(live: LiveSelector, namespace: str) -> list[str]:
    """List the examples that were found fine, and have not changed since."""
    pool, fine = live.now.pools.pool(namespace), await _marks(live, namespace)
    return [pool.example(row).id for row, mark in _rows(pool) if mark in fine]


async def set_fine(
    live: LiveSelector, namespace: str, name: str, *, fine: bool, seen: int | None = None
) -> None:
    """Keep an example out of audits until its content changes, or let it in again."""
    await live.edits.catch_up()
    if seen is not None and live.now.ledger.last_edited(namespace, name) > seen:
        raise HTTPException(409, f"the example {name!r} was changed after you read it")
    pool = live.now.pools.pool(namespace)
    mark, current = _mark(existing(pool, name)), {mark for _, mark in _rows(pool)}

    def changed(stored: str | None) -> str | None:
        kept = current.intersection(json.loads(stored or "[]")) - {mark}
        return json.dumps(sorted([*kept, *[mark] * fine]))

    await update_setting(live.store, _setting(namespace), changed)


async def forget_fine(live: LiveSelector, namespace: str) -> None:
    await update_setting(live.store, _setting(namespace), lambda _: None)


async def _marks(live: LiveSelector, namespace: str) -> set[int]:
    return set(json.loads(await live.store.setting(_setting(namespace)) or "[]"))


def _setting(namespace: str) -> str:
    return f"fine:{unnamed(namespace)}"


def _mark(example: Example) -> int:
    return fingerprint(example.id) ^ example.content_hash


def _rows(pool: Pool) -> list[tuple[int, int]]:
    """List each live row with its mark."""
    _check_size(pool, count_only=True)
    rows = pool.alive.nonzero()[0]
    marks = pool.facts[ID, rows] ^ pool.facts[CONTENT, rows]
    return list(zip(rows.tolist(), marks.tolist(), strict=True))


def _check_size(pool: Pool, *, count_only: bool = False) -> None:
    sizes = () if count_only else map(pool.size_of, pool.alive.nonzero()[0].tolist())
    if len(pool) > _MOST_EXAMPLES or sum(sizes) > _MOST_BYTES:
        raise HTTPException(
            409,
            f"over {_MOST_EXAMPLES:,} examples or {_MOST_BYTES >> 20} MB, use `shotpick audit URL`",
        )
