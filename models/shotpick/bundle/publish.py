"""Putting a finished folder in place of the old one, so that a failure damages neither."""

import ctypes
import glob
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from shotpick.bundle.manifest import MANIFEST, read_manifest
from shotpick.bundle.versions import keep_version, share_equal_files
from shotpick.errors import BundleError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_destination(out: Path) -> None:
    """Refuse, before any work is done, a place where a bundle cannot or should not go."""
    if out.exists() and not (out.is_dir() and (_own_files(out) or not any(out.iterdir()))):
        raise BundleError(f"{out} exists and is not a bundle; choose another --out, or remove it")
    parent = next(folder for folder in out.resolve().parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise BundleError(f"cannot write {out}: {parent} is not a writable folder")
    if os.path.ismount(out):
        raise BundleError(f"{out} is a mount point and cannot be swapped; use a folder inside it")


@contextmanager
def staged(out: Path, redacts: str | None = None) -> Iterator[Path]:
    """Yield an empty folder that becomes `out` if the block ends without an error.

    What `out` held is kept as an earlier version, unless the new folder `redacts` that version.
    """
    check_destination(out)
    out = out.resolve()
    staging = out.with_name(f".{out.name}.{uuid.uuid4().hex[:8]}.tmp")
    lock = filelock.FileLock(staging.with_suffix(".lock"))
    try:
        lock.acquire()
        staging.mkdir(parents=True)
        _clear_abandoned(out)
        yield staging
        for path in staging.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())
        if out.exists():
            (keep_version if redacts is None else share_equal_files)(out, staging)
            _copy_other_files(out, staging)
            if redacts:
                _take_over_dates(out, staging, redacts)
            _exchange(staging, out)
        else:
            staging.rename(out)
    except OSError as error:
        raise BundleError(f"cannot write {out}: {error}") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            staging.with_suffix(".lock").unlink()


def _take_over_dates(old: Path, new: Path, version: str) -> None:
    """Date a redacted version as its original, since versions are listed by their dates."""
    if read_manifest(old).version != version:
        raise BundleError(f"{old} was rebuilt while it was redacted; purge again")
    shutil.copystat(old / MANIFEST, new / MANIFEST)
    shutil.copystat(old, new)


def _clear_abandoned(out: Path) -> None:
    """Remove what killed runs left. A run that is alive holds its lock."""
    for folder in out.parent.glob(f".{glob.escape(out.name)}.????????.tmp"):
        with suppress(OSError), filelock.FileLock(folder.with_suffix(".lock"), blocking=False):
            shutil.rmtree(folder)
            folder.with_suffix(".lock").unlink()


def _own_files(folder: Path) -> set[str]:
    """Return the files of the bundle in `folder`, however damaged; none if it is something else."""
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        return {MANIFEST, *fields["files"]} if "policy" in fields else set()
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _copy_other_files(old: Path, new: Path) -> None:
    """Keep whatever a user has put beside the bundle's own files."""
    replaced = _own_files(old) | {path.name for path in new.iterdir()}
    for path in old.iterdir():
        if path.name in replaced:
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, new / path.name, symlinks=True)
        else:
            shutil.copy2(path, new / path.name, follow_symlinks=False)


def _exchange(new: Path, old: Path) -> None:
    """Swap two folders: in one step on Linux, and elsewhere by way of a third name."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    if rename and rename(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE) == 0:
        return
    aside = new.with_suffix(".old")
    old.rename(aside)
    try:
        new.rename(old)
    except OSError:
        aside.rename(old)
        raise
    aside.rename(new)
