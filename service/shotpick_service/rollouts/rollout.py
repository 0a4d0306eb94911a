"""One selector's traffic, kept in step with its store, and the guard that watches it."""

import asyncio
import logging
import os
import time
from contextlib import suppress

from shotpick import ShotpickError
from shotpick_service.edits import StoreError
from shotpick_service.live import LiveSelector
from shotpick_service.outcomes.store import OutcomeStore
from shotpick_service.outcomes.ticket import trial_scope
from shotpick_service.rollouts import guard
from shotpick_service.rollouts.traffic import Split, Traffic

logger = logging.getLogger("shotpick.service")

_POLL_SECONDS, _RETRY_SECONDS = 0.5, 10.0


class Rollout:
    def __init__(self, live: LiveSelector, store: OutcomeStore) -> None:
        self._live, self._store = live, store
        self.traffic = Traffic()
        self._retry_at: dict[str, float] = {}
        self._changing = asyncio.Lock()

    @property
    def missing(self) -> list[str]:
        """Versions with a share that this replica cannot serve. The default answers for them."""
        return [version for version in self.traffic.running if not self._live.now.has(version)]

    async def choose(self, unit: str | None) -> tuple[str | None, str]:
        """The version for a request, or None for the default; and the trial that it is part of."""
        if not self.traffic.weights:
            return None, ""
        version, trial = self.traffic.choose(unit), self.traffic.trial
        await self._load(version)  # After a reload, the new default must not take its share.
        return (version, trial) if self._live.now.has(version) else (None, "")

    async def begin(self, split: Split) -> None:
        """Returns once its versions are loaded here, and it is durable."""
        traffic = Traffic(**split.model_dump(), trial=os.urandom(4).hex())
        for version in traffic.weights:
            await self._live.load_version(version)
        async with self._changing:
            await self._store.put_traffic(traffic.model_dump_json())
            self.traffic = traffic

    async def poll(self) -> None:
        """While the store is down, the last split holds."""
        with suppress(StoreError):
            async with self._changing:
                if stored := await self._store.traffic():
                    self.traffic = Traffic.model_validate_json(stored)
            if stored and self.traffic.guard and len(self.traffic.running) > 1:
                await self._guard(stored)
        for version in self.missing:
            await self._load(version)

    async def _load(self, version: str) -> None:
        try:
            if time.monotonic() > self._retry_at.get(version, 0):
                await self._live.load_version(version)
        except ShotpickError as error:
            self._retry_at[version] = time.monotonic() + _RETRY_SECONDS
            self._log(f"{error}; the default version takes its share")

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self.poll()
            except Exception:
                logger.exception("could not follow the traffic split")
                await asyncio.sleep(_RETRY_SECONDS)

    async def _guard(self, stored: str) -> None:
        traffic = Traffic.model_validate_json(stored)
        counted = await self._store.tallies(trial_scope(traffic.trial))
        tallies = {version: counted[version] for version in traffic.running if version in counted}
        if found := guard.worse(tallies, len(traffic.running) + len(traffic.stopped)):
            own, theirs = (tallies[version] for version in found)
            why = (
                f"it scored {guard.mean(own):.3f} on {own.feedback:,} outcomes, and "
                f"{found[1]} scored {guard.mean(theirs):.3f} on {theirs.feedback:,}"
            )
            await self._store.put_traffic(
                traffic.without(found[0], why).model_dump_json(), instead_of=stored
            )
            self._log(f"the guard stopped version {found[0]}: {why}")

    def _log(self, text: str) -> None:
        logger.warning("%s", text, extra={"fields": {"selector": self._live.name}})
