"""Making a change to a pool as one step of its log.

A change is worked out against the pool at one revision. The store takes it only if nothing has
touched that pool since, and otherwise it is worked out again. So changes happen in log order on
every replica, and what is stored names exactly the examples that change.
"""

import asyncio
import random
from collections.abc import Callable
from dataclasses import replace

from fastapi import HTTPException

from shotpick import Example
from shotpick.pool import Pool
from shotpick_service.edits.changes import Change, Plan, Target
from shotpick_service.edits.keyed import Keyed, pack
from shotpick_service.edits.ledger import Ledger, stored_size
from shotpick_service.edits.log import Edit
from shotpick_service.errors import try_later
from shotpick_service.fairness import Share, Turns
from shotpick_service.live.follower import LogFollower
from shotpick_service.live.served import Served
from shotpick_service.web.schemas import Edited, Upsert

_TRIES = 30
_MOST_WAITING = 256


class Editor:
    """Carries out changes to one selector's pools, in the order of its log."""

    def __init__(self, edits: LogFollower, megabytes: int, on_edit: Callable[[], None]) -> None:
        """Set up the editor.

        `megabytes` is each namespace's quota, and `on_edit` is called after every edit.
        """
        self._edits, self._megabytes, self._on_edit = edits, megabytes, on_edit
        self._turns, self._waiting = Turns(), Share(_MOST_WAITING, "too many edits are under way")

    async def change(
        self, namespace: str, plan: Plan, expected: int | None = None, *, undoable: bool = False
    ) -> Edited:
        """Carry out a plan, and return once that is durable and this replica serves it.

        Args:
            namespace: Whose pool to change; "" for the shared one.
            plan: Decides what changes. It may be called more than once.
            expected: Refuse if an example that changes was edited after this revision.
            undoable: Add the request that would take the change back.
        """
        with self._waiting.holding(namespace):
            async with self._turns.within(namespace):
                keys = _Keys()
                for attempt in range(_TRIES):
                    await self._edits.catch_up()
                    now = self._edits.now
                    own, template = now.pools.pool(namespace), now.selector.manifest.template
                    target = Target(own, now.view(namespace).pool, template)
                    change = await asyncio.to_thread(plan, target)
                    _check_unchanged(now.ledger, namespace, change, expected)
                    if revision := await self._store(now, namespace, change, keys):
                        undo = _undo(own, change, revision) if undoable else None
                        return change.report(revision, undo)
                    if revision == 0:
                        return change.report(now.position.revision, None)
                    await asyncio.sleep(random.uniform(0, 0.002 * attempt))
        raise try_later(503, "other edits keep changing this pool, and nothing was stored; retry")

    async def drop(self, namespace: str) -> int | None:
        """Delete a namespace's examples, and return the revision. Return None if it has none."""
        await self._edits.catch_up()
        if namespace not in self._edits.now.pools.own:
            return None
        revision = await self._edits.log.append(Edit(namespace=namespace, drop=True))
        await self._edits.catch_up()
        return revision

    async def _store(
        self, now: Served, namespace: str, change: Change, keys: "_Keys"
    ) -> int | None:
        """Return the edit's revision, 0 if it changes nothing, or None if `now` is out of date."""
        if not (change.add or change.remove):
            return 0
        edit = Edit(change.add, change.remove, namespace)
        await asyncio.to_thread(self._check_quota, now.ledger, edit)
        edit = replace(edit, keyed=await asyncio.to_thread(keys.of, now, change.add))
        if revision := await self._edits.log.append(edit, now.position):
            await self._edits.catch_up()
            self._on_edit()
        return revision

    def _check_quota(self, ledger: Ledger, edit: Edit) -> None:
        entries = ledger.entries.get(edit.namespace, {})
        going = (entries.get(name) for name in [*edit.remove, *(e.id for e in edit.add)])
        more = sum(map(stored_size, edit.add)) - sum(stored_size(e[1]) for e in going if e)
        if edit.namespace and more > max(0, (self._megabytes << 20) - ledger.sizes[edit.namespace]):
            raise HTTPException(
                409,
                f"this namespace's examples would be over its quota of {self._megabytes} MB; "
                "remove some, or have --namespace-megabytes raised",
            )


class _Keys:
    """Embeds a change's examples, and not again if the next try adds the same ones."""

    def __init__(self) -> None:
        self._made_for: object = None
        self._keyed: Keyed | None = None

    def of(self, now: Served, examples: list[Example]) -> Keyed | None:
        version = now.selector.key_maker
        if self._made_for != (version, examples):
            self._keyed = pack(now.selector.model.segment(examples), version) if examples else None
            self._made_for = version, examples
        return self._keyed


def _check_unchanged(ledger: Ledger, namespace: str, change: Change, expected: int | None) -> None:
    for name in [*change.remove, *(e.id for e in change.add)] if expected is not None else ():
        if (at := ledger.last_edited(namespace, name)) > (expected or 0):
            raise HTTPException(
                409,
                f"the example {name!r} was changed at revision {at}, after you read it; nothing "
                "was stored. Read it again",
            )


def _undo(before: Pool, change: Change, revision: int) -> Upsert:
    old = {name: before.get(name) for name in [*change.remove, *(e.id for e in change.add)]}
    return Upsert.model_construct(
        examples=[example for example in old.values() if example],
        remove=[name for name, example in old.items() if not example],
        expected_revision=revision,
        overwrite=True,
    )
