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


def versions_of(bundle: Path, *more: Path) -> dict[str, tuple[Path, Manifest]]:
    """Find a bundle's own version, and then the earlier ones, newest first.

    `more` are other folders that hold earlier versions.
    """
    found: dict[str, tuple[Path, Manifest]] = {}
    for folder in [bundle, *folders_in(kept_folder(bundle), *more)]:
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
            link_version(bundle, kept_folder(bundle))
    if room:
        share_equal_files(bundle, successor)
    for folder in folders_in(kept_folder(bundle))[room:]:
        shutil.rmtree(folder, ignore_errors=True)


def folders_in(*parents: Path) -> list[Path]:
    """List the folders of the versions that lie in each of `parents`, newest first."""
    found = [[path.parent for path in parent.glob(f"[!.]*/{MANIFEST}")] for parent in parents]
    return [f for own in found for f in sorted(own, key=lambda f: -f.stat().st_mtime_ns)]


def link_version(source: Path, parent: Path) -> None:
    """Put the bundle in `source` into `parent`, under its version, with hard links if possible."""
    manifest = read_manifest(source)
    shutil.rmtree(target := parent / manifest.version, ignore_errors=True)
    target.mkdir(parents=True)
    for name in [*manifest.files, MANIFEST]:
        try:
            os.link(source / name, target / name)
        except OSError:  # Some file systems have no hard links.
            shutil.copy2(source / name, target / name)


def share_equal_files(old: Path, new: Path) -> None:
    """Replace each file of `new` that equals one of `old` by a hard link to it.

    It compares contents and not checksums, since a damaged file may be why it was rebuilt.
    """
    names = [path.name for path in new.iterdir()]
    for name in filecmp.cmpfiles(old, new, names, shallow=False)[0]:
        with suppress(OSError):
            os.link(old / name, spare := new / f"{name}.link")
            spare.replace(new / name)
