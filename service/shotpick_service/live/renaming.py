"""Noticing that a bundle's folder was renamed, which would leave its edits behind.

Edits are stored under the selector's name, which by default is the folder's. So a server that
takes edits leaves a note in the state folder on which bundle they were for.
"""

import json
import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

import numpy as np

from shotpick import BundleError, Selector
from shotpick.pool.segment import QUERY

FORMAT = 1
_SAMPLE = 32
_SUFFIX = ".bundle.json"


def leave_note(state: Path, folder: Path, base: Selector) -> None:
    """Note the folder and a sample of the questions that a selector's edits are for."""
    questions = np.unique(base.pool.facts[QUERY])[:_SAMPLE].tolist()
    note = {"format": FORMAT, "folder": os.path.abspath(folder), "questions": questions}
    with suppress(OSError):  # With Redis, the state folder may be read-only.
        state.mkdir(0o700, parents=True, exist_ok=True)
        (path := state / f"{base.name}{_SUFFIX}").touch(0o600)
        path.write_text(json.dumps(note))


def refuse_if_renamed(state: Path, folder: Path, base: Selector, served: Container[str]) -> None:
    """Raise if this looks like the bundle of a selector whose folder is gone."""
    if (
        base.name != Path(os.path.abspath(folder)).name
        or (state / f"{base.name}{_SUFFIX}").exists()
    ):
        return
    for path in sorted(state.glob(f"*{_SUFFIX}")):
        with suppress(OSError, ValueError, KeyError):
            note, name = json.loads(path.read_text()), path.name.removesuffix(_SUFFIX)
            same = np.isin(note["questions"], base.pool.facts[QUERY])
            if (
                name not in served
                and not Path(note["folder"]).exists()
                and 2 * same.sum() > len(same)
            ):
                raise BundleError(
                    f"{folder} seems to be {note['folder']} renamed, whose edits and outcomes are "
                    f"stored under the name {name!r}. To keep them, serve it as {name}={folder}. "
                    f"To start without them, remove {path}"
                )
