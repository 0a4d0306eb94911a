"""The folders that hold a selector's versions."""

import shutil
from collections.abc import Collection
from pathlib import Path
from weakref import WeakValueDictionary

import filelock

from shotpick import BundleError, Request, Selector
from shotpick.bundle import Manifest
from shotpick.bundle.versions import folders_in, kept_folder, link_version, versions_of
from shotpick.encoders import Encoder
from shotpick.runtime.device import DeviceChoice

_ENCODERS: WeakValueDictionary[object, Encoder] = WeakValueDictionary()


class UnknownVersionError(BundleError):
    """No folder holds the version that was asked for."""


class VersionFolders:
    """The bundle's own folder, the versions that builds keep beside it, and those in use.

    A build cannot know what servers use, and keeps only the last few versions. So a server holds
    the ones that it needs in its state folder.
    """

    def __init__(self, name: str, bundle: Path, state: Path, device: DeviceChoice) -> None:
        self.name, self.bundle, self._device = name, bundle, device
        self._held = state / f"versions-{name}"

    def all(self) -> list[Path]:
        """List every folder. Several may hold the same version."""
        return [self.bundle, *folders_in(kept_folder(self.bundle), self._held)]

    def versions(self) -> dict[str, tuple[Path, Manifest]]:
        return versions_of(self.bundle, self._held)

    def find(self, version: str) -> Path:
        if version not in (found := self.versions()):
            raise UnknownVersionError(f"there is no version {version}; use {', '.join(found)}")
        return found[version][0]

    def load(self, folder: Path) -> Selector:
        """Load a bundle, and make one selection with it to prove that it works."""
        selector = Selector.load(folder, device=self._device, name=self.name, encoders=_ENCODERS)
        if not len(selector.pool):
            return selector
        request = Request.about(selector.pool.example(0), min_shots=selector.manifest.max_shots)
        try:
            selector.run([request])
        except Exception as error:  # Whatever a broken graph raises, it must not be served.
            raise BundleError(f"{folder} loads but cannot select: {error}") from None
        return selector

    def hold(self, versions: Collection[str]) -> None:
        """Keep exactly these versions, as far as they are on disk. Raises `OSError`."""
        if not (versions or self._held.exists()):
            return
        with filelock.FileLock(self._held / ".lock"):
            held, found = {folder.name for folder in folders_in(self._held)}, self.versions()
            for version in (found.keys() & versions) - held:
                link_version(found[version][0], self._held)
            for version in held.difference(versions):
                shutil.rmtree(self._held / version)
