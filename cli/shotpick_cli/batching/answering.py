"""From rows of a file to lines of output. This is the part that workers run."""

import json
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from shotpick import BundleError, Columns, DataError, Request, RequestError, Selector
from shotpick.reading import Record, cells
from shotpick.reading.chat import as_query
from shotpick.reading.columns import named
from shotpick.reading.logs import find_log
from shotpick.reading.pictures import load_image
from shotpick.runtime.device import DeviceChoice
from shotpick.schema.request import make_request
from shotpick.values import check_json

_ROW_OPTIONS = Request.model_fields.keys() - {"query", "format", "image", "messages"}
_TEXT_OPTIONS = {"context", "placement"}
_LOADING = threading.Lock()


@dataclass(frozen=True)
class Job:
    """The bundle and the options that every row of a batch job shares."""

    bundle: str
    version: str
    device: DeviceChoice
    columns: Columns
    options: dict[str, Any]
    """For every row that does not set its own."""
    images: Path | None = None
    """Where the paths of images start, if the bundle has images."""


class Chunk(NamedTuple):
    """Some rows of a batch job, for one worker."""

    records: list[Record]
    is_table: bool


class Answers(NamedTuple):
    """The output lines and the rejected rows of one chunk."""

    responses: list[bytes]
    rejects: list[bytes]


@lru_cache(maxsize=1)
def _load(bundle: str, version: str, device: DeviceChoice) -> Selector:
    selector = Selector.load(bundle, device=device)
    if selector.manifest.version != version:
        raise BundleError(f"{bundle} has version {selector.manifest.version}, not {version}")
    return selector


def answer(job: Job, chunk: Chunk) -> Answers:
    """Return one line for each record. A process loads the bundle once."""
    with _LOADING:
        selector = _load(job.bundle, job.version, job.device)
    requests, labels, rejects = [], [], []
    for record in chunk.records:
        try:
            request, label = _request(job, record, chunk.is_table)
            selector.check(request)
        except (DataError, RequestError) as error:
            reject = {"row": record.number, "reason": str(error), "content": record.content}
            rejects.append(_reject_line(reject))
        else:
            requests.append(request)
            labels.append(label)
    selections = selector.run(requests) if requests else []
    responses = [
        f"{_compact(label)[:-1]},{selection.model_dump_json()[1:]}\n".encode()
        for label, selection in zip(labels, selections, strict=True)
    ]
    return Answers(responses, rejects)


def _request(job: Job, record: Record, is_table: bool) -> tuple[Request, dict[str, Any]]:
    """Return a row's request, and what its response should carry to be matched with it."""
    if record.problem:
        raise DataError(record.problem)
    row, options = dict(record.content), dict(job.options)
    if not job.columns.inputs and (log := find_log(row)):
        query = (row := as_query(log)).pop("messages")
    elif job.images or job.columns.input_columns(row):
        query = job.columns.input_of(row)
    else:
        raise DataError("has no input column, and this bundle takes no images; use --input-column")
    if is_table:
        if cells.is_empty(query):
            raise DataError("the input cell is empty")
        row = {name: value for name, value in row.items() if not cells.is_empty(value)}
    for column in [name for name in row if name.casefold() in _ROW_OPTIONS]:
        name, value = column.casefold(), row.pop(column)
        spelled = is_table and name not in _TEXT_OPTIONS
        options[name] = cells.from_json(column, value) if spelled else value
    if job.images and (picture := named(row, "image")):
        options["image"] = load_image(row.pop(picture), job.images)
    label: dict[str, Any] = {"row": record.number}
    if (id_column := named(row, "id")) and row[id_column] is not None:
        label["id"] = str(row.pop(id_column))
    if metadata := cells.metadata(row):
        label["metadata"] = metadata
    try:
        return make_request(query, options), check_json(label)
    except ValueError as error:
        raise DataError(f"a column {error}") from None


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _reject_line(reject: dict[str, Any]) -> bytes:
    try:
        text = json.dumps(reject, allow_nan=False, default=repr)
    except ValueError:
        text = json.dumps({**reject, "content": repr(reject["content"])})
    return f"{text}\n".encode()
