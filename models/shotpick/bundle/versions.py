"""Earlier versions of a bundle, kept in a folder beside it. Equal files are stored once."""

import filecmp
import os
import shutil
from contextlib import suppress
from pathlib import Path

from shotpick.bundle.manifest import MANIFEST, Manifest, read_manifest
from shotpick.errors import BundleError

_KEPT = 3


def kept_folder(bundle: Path) -> Path:
    bundle = bundle.resolve()
    return bundle.with_name(f".{bundle.name}.versions")


def versions_of(bundle: Path) -> dict[str, tuple[Path, Manifest]]:
    """By version: the bundle's own, and then the earlier ones, newest first."""
    found: dict[str, tuple[Path, Manifest]] = {}
    for folder in [bundle, *_earlier(bundle)]:
        with suppress(BundleError):
            manifest = read_manifest(folder)
            found.setdefault(manifest.version, (folder, manifest))
    return found


def keep_version(bundle: Path, successor: Path) -> None:
    """Keep what `bundle` holds, just before the finished `successor` takes its place."""
    wanted = os.environ.get("SHOTPICK_KEEP_VERSIONS", "")
    room = int(wanted) if wanted.isdecimal() else _KEPT
    with suppress(BundleError, FileNotFoundError):  # A damaged bundle is not worth keeping.
        old = read_manifest(bundle)
        if room and old.version != read_manifest(successor).version:
            _link(bundle, [*old.files, MANIFEST], kept_folder(bundle) / old.version)
    if room:
        _share_equal_files(bundle, successor)
    for folder in _earlier(bundle)[room:]:
        shutil.rmtree(folder, ignore_errors=True)


def _earlier(bundle: Path) -> list[Path]:
    folders = [path.parent for path in kept_folder(bundle).glob(f"*/{MANIFEST}")]
    return sorted(folders, key=lambda folder: -folder.stat().st_mtime_ns)


def _link(source: Path, names: list[str], target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    for name in names:
        try:
            os.link(source / name, target / name)
        except OSError:  # Some file systems have no hard links.
            shutil.copy2(source / name, target / name)


def _share_equal_files(old: Path, new: Path) -> None:
    """Compares contents and not checksums, since a damaged file may be why it was rebuilt."""
    names = [path.name for path in new.iterdir()]
    for name in filecmp.cmpfiles(old, new, names, shallow=False)[0]:
        with suppress(OSError):
            os.link(old / name, spare := new / f"{name}.link")
            spare.replace(new / name)
