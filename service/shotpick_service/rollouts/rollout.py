"""Keeping a replica's versions in step with the stored traffic, and running the guard."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from shotpick import BundleError, ShotpickError
from shotpick.bundle import read_manifest
from shotpick_service.live.follower import LogFollower
from shotpick_service.live.loader import VersionLoader
from shotpick_service.live.purging import redact_versions
from shotpick_service.monitoring.logs import about
from shotpick_service.outcomes.selection_id import sources_scope, trial_scope
from shotpick_service.outcomes.store import OutcomeStore, Tally, update_setting
from shotpick_service.rollouts import guard
from shotpick_service.rollouts.traffic import Traffic, TrafficRequest
from shotpick_service.stores.errors import StoreError

_POLL_SECONDS, _RETRY_SECONDS = 0.5, 10.0


class Rollout:
    """Decides which version of one selector answers."""

    def __init__(
        self, edits: LogFollower, loader: VersionLoader, store: OutcomeStore, *, writes: bool
    ) -> None:
        """Set up the rollout.

        A replica that `writes` may change files, and holds the versions that are in use.
        """
        self._edits, self._loader, self._store, self._writes = edits, loader, store, writes
        self._folders, self._say = loader.folders, about(loader.folders.name)
        self.traffic, self.known = Traffic(), False
        self.unheld = ""
        """Why the versions in use could not be protected from later builds."""
        self._held: set[str] | None = None
        self._retry_at: dict[str, float] = {}
        self._changing = asyncio.Lock()

    @property
    def default(self) -> str:
        return self._edits.now.base.manifest.version

    @property
    def missing(self) -> list[str]:
        """The versions that should answer, and that this replica cannot serve."""
        traffic, has = self.traffic, self._edits.now.has
        pinned = {traffic.default} - {self.default} if traffic.pinned else set()
        return sorted({*(v for v in traffic.running if not has(v)), *filter(None, pinned)})

    async def choose(self, unit: str | None) -> tuple[str | None, str]:
        """Return a request's version, or None for the default, and the trial that it is part of."""
        if not self.traffic.weights:
            return None, ""
        version, trial = self.traffic.choose(unit), self.traffic.trial
        if not self._edits.now.has(version):  # After a reload, the default must not take its share.
            await self._tried(version, lambda: self._loader.load(version))
        return (version, trial) if self._edits.now.has(version) else (None, "")

    async def split(self, asked: TrafficRequest) -> None:
        """Begin, change or end a split. Return once it is durable and loaded here."""
        async with self._changing:
            for version in asked.weights:
                await self._loader.load(version)
            await self._update(
                lambda traffic: traffic.expecting(asked.expected_stamp).split(asked, self.default)
            )
            await self._follow_default()

    async def make_default(self, version: str, *, force: bool, seen: str | None = None) -> None:
        """End any split, and let this version answer until another is chosen."""

        def chosen(traffic: Traffic) -> Traffic:
            stopped = {
                name: why
                for name, why in traffic.expecting(seen).stopped.items()
                if name != version
            }
            fields = {"default": version, "pinned": True, "weights": {}, "stopped": stopped}
            return traffic.model_copy(update=fields)

        async def commit(loaded: str) -> None:
            if loaded != version:
                raise BundleError(f"{folder} was rebuilt meanwhile; try again")
            await self._update(chosen)

        async with self._changing:
            if version == self.default:
                return await self._update(chosen)
            folder = await asyncio.to_thread(self._folders.find, version)
            # Nothing may stand in the way of going back to an earlier version.
            return await self._loader.switch(
                folder, commit, force=force or folder != self._folders.bundle
            )

    async def reload(self, *, force: bool) -> None:
        """Make the bundle's own folder the default, now and at every start."""

        async def commit(version: str) -> None:
            def chosen(traffic: Traffic) -> Traffic:
                stopped = dict(traffic.stopped)
                if (why := stopped.pop(version, None)) and not force:
                    raise BundleError(
                        f"the guard stopped version {version}: {why}. To serve it all the same, "
                        "add ?force=true"
                    )
                fields = {"default": version, "pinned": bool(traffic.weights), "stopped": stopped}
                return traffic.model_copy(update=fields)

            await self._update(chosen)

        async with self._changing:
            await self._loader.switch(self._folders.bundle, commit, force=force)

    async def redact(self) -> list[str]:
        """Clear removed examples from every version, and have the other replicas do so too."""
        async with self._changing:
            warnings = await redact_versions(self._edits, self._loader)
            await self._update(lambda old: old.model_copy(update={"purge": os.urandom(4).hex()}))
        return warnings

    async def scores(self, traffic: Traffic) -> tuple[dict[str, Tally], dict[str, guard.Scores]]:
        """Read each version's outcomes in a trial: in all, and as the guard takes them."""
        by_source = await self._store.tallies(sources_scope(traffic.trial))
        totals = await self._store.tallies(trial_scope(traffic.trial))
        return totals, {v: guard.scores_of(v, total, by_source) for v, total in totals.items()}

    async def poll(self) -> None:
        """Take in what is stored. While the store is down, the last state holds."""
        async with self._changing:
            before = self.traffic
            with suppress(StoreError):
                await self._update(lambda traffic: traffic)
                if self.traffic.guard and len(self.traffic.running) > 1:
                    await self._guard(self.traffic)
                await self._follow_default()
                if self.known and self._writes and self.traffic.purge != before.purge:
                    for warning in await redact_versions(self._edits, self._loader):
                        self._say(logging.WARNING, warning)
                self.known = True
            for version in self.traffic.running:
                await self._tried(version, lambda v=version: self._loader.load(v))  # type: ignore[misc]

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self.poll()
            except Exception:
                self._say(logging.ERROR, "could not follow the traffic split", exc_info=True)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _update(self, change: Callable[[Traffic], Traffic]) -> None:
        """Change the stored state. A store that was wiped gets this replica's copy back."""

        def changed(stored: str | None) -> str | None:
            old = Traffic.read(stored) if stored else self.traffic
            new = change(old)
            return stored if new == (old if stored else Traffic()) else new.model_dump_json()

        if stored := await update_setting(self._store, "traffic", changed):
            self.traffic = Traffic.read(stored)
        if self._writes and self._held != (wanted := self.traffic.in_use):
            self._held, self.unheld = wanted, ""
            try:
                await asyncio.to_thread(self._folders.hold, wanted)
            except (OSError, BundleError) as error:
                self.unheld = (
                    f"later builds may remove versions in use ({error}); check --state-dir"
                )
                self._say(logging.ERROR, self.unheld)

    async def _follow_default(self) -> None:
        """Switch to the chosen version. After a reload, wait until it reaches this folder."""
        wanted, folders = self.traffic.default, self._folders

        async def switch() -> None:
            await self._loader.switch(await asyncio.to_thread(folders.find, str(wanted)))

        with suppress(BundleError):  # The folder may be in the middle of being copied.
            if wanted not in (None, self.default) and (
                self.traffic.pinned or read_manifest(folders.bundle).version == wanted
            ):
                await self._tried(str(wanted), switch)

    async def _tried(self, version: str, load: Callable[[], Awaitable[None]]) -> None:
        """Load a version, unless that failed a moment ago."""
        try:
            if time.monotonic() > self._retry_at.get(version, 0):
                await load()
        except ShotpickError as error:
            self._retry_at[version] = time.monotonic() + _RETRY_SECONDS
            self._say(logging.WARNING, f"{error}; version {self.default} answers in its place")

    async def _guard(self, traffic: Traffic) -> None:
        totals, scores = await self.scores(traffic)
        running = {version: scores[version] for version in traffic.running if version in scores}
        if found := guard.worse(running, len(traffic.weights)):
            own, theirs = (totals[version] for version in found)
            why = (
                f"it scored {guard.mean(own):.3f} on {own.feedback:,} outcomes, and "
                f"{found[1]} scored {guard.mean(theirs):.3f} on {theirs.feedback:,}"
            )
            await self._update(
                lambda now: now.without(found[0], why, self.default) if now == traffic else now
            )
            self._say(logging.WARNING, f"the guard stopped version {found[0]}: {why}")
