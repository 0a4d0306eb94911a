"""All the parts of one served selector."""

import asyncio
import logging
import os
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from shotpick_service.edits.log import EditLog
from shotpick_service.edits.redis_log import RedisLog
from shotpick_service.edits.sqlite_log import SqliteLog
from shotpick_service.live.editor import Editor
from shotpick_service.live.folders import VersionFolders
from shotpick_service.live.follower import LogFollower
from shotpick_service.live.loader import VersionLoader
from shotpick_service.live.renaming import leave_note, refuse_if_renamed
from shotpick_service.live.served import Served
from shotpick_service.monitoring.logs import about
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.outcomes.recorder import Recorder
from shotpick_service.outcomes.redis_store import RedisStore
from shotpick_service.outcomes.sqlite_store import SqliteStore
from shotpick_service.outcomes.store import OutcomeStore
from shotpick_service.rollouts.rollout import Rollout
from shotpick_service.settings import ServerSettings
from shotpick_service.web.access import Caller


class LiveSelector:
    """Opens a bundle and its stores, and runs the background work that keeps them in step."""

    def __init__(self, name: str, settings: ServerSettings, metrics: Metrics) -> None:
        self.name, self._writes, folder = name, bool(settings.admin_key), settings.bundles[name]
        self._state = settings.state_dir or Path(os.path.abspath(folder)).parent / ".shotpick-state"
        folders = VersionFolders(name, folder, self._state, settings.device)
        base = folders.load(folder)
        refuse_if_renamed(self._state, folder, base, settings.bundles)
        local = SqliteLog(self._state, name, writable=self._writes and not settings.redis)
        log: EditLog = RedisLog(settings.redis, name) if settings.redis else local
        self.store: OutcomeStore = (
            RedisStore(settings.redis, name, settings)
            if settings.redis
            else SqliteStore(self._state, name, settings)
        )
        self.edits = LogFollower(base, log, metrics, local if settings.redis else None)
        self.editor = Editor(self.edits, settings.namespace_megabytes, self._leave_note)
        self.loader = VersionLoader(folders, self.edits, metrics)
        self.rollout = Rollout(self.edits, self.loader, self.store, writes=self._writes)
        self.recorder = Recorder(name, self.store, settings, metrics, lambda n: self.now.view(n))
        self._noted = ""

    @property
    def now(self) -> Served:
        return self.edits.now

    def is_open_to(self, caller: Caller) -> bool:
        """Tell whether a caller may use it. What was learned from a namespace is for that alone."""
        learned = self.now.base.manifest.learned
        owner = learned.namespace if learned else ""
        return not owner or owner == caller.namespace or caller.role in ("admin", "reader")

    @property
    def ready(self) -> bool:
        """Whether it has its edits, and knows which version is to answer."""
        return self.edits.ready and self.rollout.known

    async def start(self) -> list["asyncio.Task[None]"]:
        """Read the stores, unless they are down, and return the tasks that go on following them."""
        await self.edits.poll()
        await self.rollout.poll()
        await self.recorder.poll()
        if self._writes and self.now.position.revision:
            self._leave_note()
        selector = self.now.selector
        fields = {"version": selector.manifest.version, "device": selector.device}
        about(self.name)(logging.INFO, "loaded", **fields, edits=str(self.edits.log))
        jobs: list[Coroutine[Any, Any, None]] = [
            self.edits.follow(),
            self.rollout.follow(),
            *self.recorder.jobs(),
            *([self.edits.keep_compact()] if self._writes else []),
        ]
        return [asyncio.create_task(job) for job in jobs]

    async def close(self) -> None:
        await self.recorder.flush()
        await self.edits.log.close()
        await self.store.close()

    def _leave_note(self) -> None:
        if self._noted != (version := self.now.base.manifest.version):
            leave_note(self._state, self.loader.folders.bundle, self.now.base)
            self._noted = version
