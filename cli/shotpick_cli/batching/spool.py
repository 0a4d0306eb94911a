"""A job's unfinished output, in a folder beside `--out`."""

import json
import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO, Self

import filelock

from shotpick import ShotpickError
from shotpick_cli.batching.answering import Answers

FORMAT = 1


@dataclass
class Mark:
    """How far a job had come when its files were last known to be on disk."""

    job: str
    format: int = FORMAT
    answered: int = 0
    rejected: int = 0
    response_bytes: int = 0
    reject_bytes: int = 0


class Spool:
    """The files of a batch job that is still running.

    Whatever lies past the mark is cut off on opening, so a kill loses and doubles nothing.
    """

    def __init__(self, out: Path, job: str) -> None:
        self.folder = out.with_name(f"{out.name}.partial")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.responses, self.rejects = self.folder / "responses", self.folder / "rejects"
        self._lock = filelock.FileLock(self.folder / "lock")
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise ShotpickError(f"another job is writing {out}; wait, or change --out") from None
        self._files = self.responses.open("ab"), self.rejects.open("ab")
        saved = self._saved()
        self.abandoned = saved is not None and saved.job != job
        self.mark = saved if saved and not self.abandoned else Mark(job)
        self._save()
        self._files[0].truncate(self.mark.response_bytes)
        self._files[1].truncate(self.mark.reject_bytes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if not (failure and self.mark.answered + self.mark.rejected):
            shutil.rmtree(self.folder)
        for file in self._files:
            file.close()
        self._lock.release()

    def append(self, answers: Answers) -> None:
        mark = self.mark
        mark.response_bytes += _write(self._files[0], answers.responses)
        mark.reject_bytes += _write(self._files[1], answers.rejects)
        mark.answered += len(answers.responses)
        mark.rejected += len(answers.rejects)
        self._save()

    def _save(self) -> None:
        (self.folder / "mark.new").write_text(json.dumps(asdict(self.mark)))
        (self.folder / "mark.new").replace(self.folder / "mark.json")

    def _saved(self) -> Mark | None:
        try:
            mark = Mark(**json.loads((self.folder / "mark.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        whole = (
            self.responses.stat().st_size >= mark.response_bytes
            and self.rejects.stat().st_size >= mark.reject_bytes
        )
        return mark if whole and mark.format == FORMAT else None


def _write(file: BinaryIO, lines: list[bytes]) -> int:
    if written := file.write(b"".join(lines)):
        file.flush()
        os.fsync(file.fileno())
    return written
