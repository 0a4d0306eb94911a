"""Swapping a selector's default version, and loading further ones beside it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

import numpy as np

from shotpick import BundleError, Selector, ShotpickError
from shotpick.pool.segment import QUERY
from shotpick_service.live.folders import VersionFolders
from shotpick_service.live.follower import LogFollower
from shotpick_service.monitoring.logs import about
from shotpick_service.monitoring.metrics import Metrics

_RELATED_SHARE = 0.1


class VersionLoader:
    """Loads one version at a time. Any failure leaves what was served as it is."""

    def __init__(self, folders: VersionFolders, edits: LogFollower, metrics: Metrics) -> None:
        self.folders, self._edits, self._metrics = folders, edits, metrics
        self._loading, self._say = asyncio.Lock(), about(folders.name)

    async def switch(
        self,
        folder: Path,
        commit: Callable[[str], Awaitable[None]] | None = None,
        *,
        force: bool = True,
    ) -> None:
        """Make the bundle in `folder` the default: load it, replay the edits, and swap it in.

        Args:
            folder: The bundle's.
            commit: Stores an operator's choice, given its version, just before the swap. Without
                it, this replica follows a choice that is stored already.
            force: Also take a bundle that seems to be for another task.
        """

        async def approve(misfits: list[str]) -> None:
            if misfits:
                raise BundleError(
                    f"{len(misfits)} live examples do not fit the new bundle: {misfits[0]}. "
                    "Remove them, or serve the bundle under another name"
                )
            if not (force or await asyncio.to_thread(self._is_related, base)):
                raise BundleError(
                    "the new bundle shares hardly any question with the served pool, whose edits "
                    "would be laid over it. If it is the right one, add ?force=true"
                )
            assert commit
            await commit(base.manifest.version)

        async with self._loading:
            try:
                base = await asyncio.to_thread(self.folders.load, folder)
                await self._edits.rebase(base, approve if commit else None)
            except ShotpickError as error:
                self._metrics.reloads.labels(self.folders.name, "failed").inc()
                self._say(logging.ERROR, f"reload failed: {error}")
                raise
        self._metrics.reloads.labels(self.folders.name, "done").inc()
        self._say(logging.INFO, f"serving version {base.manifest.version}")

    async def load(self, version: str) -> None:
        """Serve another version too, from the same examples, until the default changes."""
        if self._edits.now.has(version):
            return
        folder = await asyncio.to_thread(self.folders.find, version)
        async with self._loading:
            if not self._edits.now.has(version):
                other = await asyncio.to_thread(self.folders.load, folder)
                on_disk = await asyncio.to_thread(self.folders.versions)
                await self._edits.add_version(other, {*on_disk})

    def _is_related(self, new: Selector) -> bool:
        now, origin = self._edits.now, new.manifest.origin
        if origin and origin.log and origin.log == now.position.log:
            return True
        asked = new.pool.facts[QUERY], now.selector.pool.facts[QUERY]
        return bool(np.isin(*asked).sum() >= _RELATED_SHARE * min(map(len, asked)))
