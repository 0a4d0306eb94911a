"""Decides whether a learned bundle may skip the LLM right now, and stores its checks."""

import asyncio
import json
import logging
import os
from collections.abc import Callable
from functools import partial

from shotpick import Selector, ShotpickError
from shotpick.learning.certifying import current_certificate
from shotpick.traffic.bounds import Checks
from shotpick.traffic.kinds import Certificate, Learned
from shotpick_service.monitoring.logs import about
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.outcomes.store import OutcomeStore, update_setting
from shotpick_service.stores.errors import StoreError

_POLL_SECONDS, _RETRY_SECONDS = 0.5, 10.0


class Skipping:
    """One selector's certificate and checks. All replicas count the checks in one place.

    Args:
        name: The selector's.
        serving: Gives its default version with the live pool.
        store: That of the calls.
        metrics: Get the checks, and whether skipping was stopped.
    """

    def __init__(
        self, name: str, serving: Callable[[], Selector], store: OutcomeStore, metrics: Metrics
    ) -> None:
        self._name, self._serving, self._store, self._metrics = name, serving, store, metrics
        self._certified: tuple[Selector, Certificate | None] | None = None
        self._checks: tuple[str, Checks] | None = None  # None while they cannot be stored.
        self._unstored: list[tuple[str, bool]] = []
        self._polling = asyncio.Lock()

    @property
    def checks(self) -> Checks | None:
        return self._checks and self._checks[1]

    def threshold(self, selector: Selector) -> float | str:
        """Return the confidence from which this very selector may skip, or else why it may not."""
        learned = selector.manifest.learned
        if not (learned and learned.certificate):
            return "a label does not decide the whole answer of this kind of call"
        if not (self._checks and self._checks[0] == learned.id):
            return "checks cannot be stored right now, so nothing is skipped"
        if self._checks[1].stopped:
            return "the checks have stopped skipping for this kind; run shotpick learn again"
        if not (self._certified and self._certified[0] is selector):
            return "the pool has changed, and is being certified again"
        if not (found := self._certified[1]) or found.threshold is None:
            return "no threshold is certified yet; run shotpick learn again after more calls"
        return found.threshold

    def checked(self, learned: Learned, agrees: bool) -> None:
        """Note whether the LLM agreed with a prediction that would have been served."""
        self._unstored.append((learned.id, agrees))
        self._metrics.checks.labels(self._name, "agreed" if agrees else "disagreed").inc()

    async def poll(self) -> None:
        """Store the new checks, read the other replicas', and certify a pool that has changed."""
        async with self._polling:
            selector = self._serving()
            if not (learned := selector.manifest.learned):
                return
            await self._share_checks(learned)
            if not (self._certified and self._certified[0] is selector):
                self._certified = selector, await asyncio.to_thread(current_certificate, selector)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self.poll()
            except ShotpickError as error:
                about(self._name)(logging.ERROR, f"cannot certify the pool: {error}")
                await asyncio.sleep(_RETRY_SECONDS)

    async def _share_checks(self, learned: Learned) -> None:
        count = len(self._unstored)
        before = self._checks[1] if self._checks and self._checks[0] == learned.id else None
        new = [agrees for id, agrees in self._unstored if id == learned.id]
        # After a failure, or at the start, only a write shows that checks can be stored.
        change = partial(_added, new, learned.agreement, before, probe=before is None)
        try:
            stored = await update_setting(self._store, f"checks:{learned.id}", change)
        except StoreError:
            self._checks = None
            return
        checks = Checks(*json.loads(stored or "{}")["checks"])
        self._checks, self._unstored = (learned.id, checks), self._unstored[count:]
        self._metrics.skipping_stopped.labels(self._name).set(checks.stopped)
        if checks.stopped and not (before and before.stopped):
            told = (
                f"skipping is stopped: {checks.agreed} of {checks.made} checks agreed; learn again"
            )
            about(self._name)(logging.ERROR, told)


def _added(
    new: list[bool], agreement: float, own: Checks | None, stored: str | None, *, probe: bool
) -> str | None:
    if stored and not (new or probe):
        return stored
    checks = Checks(*json.loads(stored)["checks"]) if stored else own or Checks()
    for agrees in new:
        checks = checks.after(agrees, agreement)
    return json.dumps({"format": 1, "checks": checks, "write": os.urandom(4).hex()})
