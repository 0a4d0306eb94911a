"""Running a batch job from wherever it last stopped."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from shotpick import DataError, ShotpickError
from shotpick.progress import Progress
from shotpick.reading import Record, RowFile
from shotpick.schema.origin import parse_origin
from shotpick.schema.request import make_request
from shotpick.values import digest
from shotpick_cli.batching.answering import Chunk, Job
from shotpick_cli.batching.runners import Runner
from shotpick_cli.batching.spool import Spool
from shotpick_cli.batching.writers import Writer

_RELEASE = "0.1.0"  # The first one whose answers, and so unfinished jobs, are those of this code.
_CHUNK, _IMAGE_CHUNK = 256, 8  # The same however the job is run, so that its bytes are too.


@dataclass(frozen=True)
class Done:
    """What a finished batch job has written."""

    files: list[Path]
    answered: int
    rejects: Path
    rejected: int


def run_job(
    job: Job, queries: RowFile, out: Path, runner: Runner, writer: Writer, progress: Progress
) -> Done:
    make_request("Refuses a wrong option now, not once for each row.", job.options)
    rejects = out.with_name(f"{out.stem}.rejects.jsonl")
    total = sum(1 for _ in _records(queries))  # A file that cannot be read stops the job here.
    if not total:
        raise DataError(f"{queries.path}: holds no queries")
    for path in (out, rejects):
        if path.exists() and (not path.is_file() or path.samefile(queries.stored)):
            raise ShotpickError(f"{path} is the input, or is no plain file; choose another --out")
    try:
        with Spool(out, _identity(job, queries)) as spool:
            mark = spool.mark
            if done := mark.answered + mark.rejected:
                progress.note(f"Resuming after {done:,} rows")
            elif spool.abandoned:
                progress.note("Starting again: the bundle, the queries or an option has changed")
            with (
                progress.stage("Selecting", total - done) as advance,
                closing(runner(job, _chunks(job, queries, done))) as results,
            ):
                for answers in results:
                    spool.append(answers)
                    advance(sum(map(len, answers)))
            files = writer(spool.responses, out)
            if mark.rejected:
                spool.rejects.replace(rejects)
            else:
                rejects.unlink(missing_ok=True)
    except OSError as error:
        raise ShotpickError(f"cannot write {out}: {error}") from None
    return Done(files, mark.answered, rejects, mark.rejected)


def _records(queries: RowFile) -> Iterator[Record]:
    return (record for record in queries if not parse_origin(record.content))


def _chunks(job: Job, queries: RowFile, skip: int) -> Iterator[Chunk]:
    records = islice(_records(queries), skip, None)
    while chunk := list(islice(records, _IMAGE_CHUNK if job.images else _CHUNK)):
        yield Chunk(chunk, queries.is_table)


def _identity(job: Job, queries: RowFile) -> str:
    with queries.stored.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    name = Path(job.bundle).name
    columns = job.columns
    read_as = [columns.inputs, columns.output, columns.sheet, columns.fields]
    read_as += filter(None, [columns.encoding])
    return digest([_RELEASE, name, job.version, read_as, job.options, content]).hex()
