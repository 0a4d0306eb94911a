"""Clearing deleted text from every file: the stores, the cache and all versions of the bundle."""

import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from shotpick import ShotpickError
from shotpick.bundle import read_manifest
from shotpick.prompts.checks import example_misfit
from shotpick_service.edits.ledger import Ledger
from shotpick_service.live.folders import VersionFolders
from shotpick_service.live.follower import LogFollower
from shotpick_service.live.loader import VersionLoader


async def redact_versions(edits: LogFollower, loader: VersionLoader) -> list[str]:
    """Rewrite each version without its removed and replaced examples, and serve the result.

    Return a warning for each folder that could not be rewritten.
    """
    ledger, _ = await edits.current_ledger()
    problems = await asyncio.to_thread(lambda: list(_redact_all(loader.folders, ledger)))
    serving = edits.now.base.manifest
    found = (await asyncio.to_thread(loader.folders.versions)).get(serving.version)
    if found and found[1].checksum != serving.checksum:
        await loader.switch(found[0])
    return problems


def _redact_all(folders: VersionFolders, ledger: Ledger) -> Iterable[str]:
    for folder in folders.all():
        try:
            _redact(folders, folder, ledger)
        except ShotpickError as error:
            yield f"{folder} may still hold removed text ({error}); rebuild or delete it"


def _redact(folders: VersionFolders, folder: Path, ledger: Ledger) -> None:
    since = ledger.since(read_manifest(folder).origin)
    edited = {name: new for name, (at, new) in ledger.entries.get("", {}).items() if at > since}
    if not edited:
        return
    selector = folders.load(folder)
    held = map(selector.pool.example, selector.pool.rows_of(edited).tolist())
    if stale := [old.id for old in held if old != edited[old.id]]:
        misfit = partial(example_misfit, selector.manifest.template)
        mended = [new for name in stale if (new := edited[name]) and not misfit(new)]
        rows = selector.model.segment(mended) if mended else None
        selector.with_rows(rows, stale).save(folder, redacting=True)
