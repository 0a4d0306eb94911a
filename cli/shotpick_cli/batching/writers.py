"""From the spool's lines to the files that were asked for. Each appears only when it is whole."""

import json
import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from shotpick import ShotpickError
from shotpick.runtime.extras import require
from shotpick.values import as_text

logger = logging.getLogger("shotpick")

Writer = Callable[[Path, Path], list[Path]]

OPENAI_REQUESTS, OPENAI_BYTES = 50_000, 200_000_000
_ANY_SHAPE = {
    "input",
    "output",
    "metadata",
    "content",
    "history",
    "steps",
    "tool_calls",
    "tools",
    "warnings",
    "system",
}
_ROWS_PER_GROUP = 2048


def choose_writer(out: Path, format: str, openai_body: dict[str, Any]) -> Writer:
    suffix = out.suffix.lower()
    if suffix in (".csv", ".tsv", ".xlsx") or (suffix == ".parquet" and format == "openai-batch"):
        raise ShotpickError(f"--format {format} cannot be written as {suffix}; use .jsonl")
    if format == "openai-batch":
        if not openai_body["model"]:
            raise ShotpickError("--format openai-batch needs --model, the model that will answer")
        return partial(_openai, openai_body)
    if suffix == ".parquet":
        require("parquet", "Parquet", "pyarrow")
        return partial(_parquet, format)
    return lambda spool, out: [spool.replace(out)]


def _responses(spool: Path) -> Iterator[dict[str, Any]]:
    with spool.open("rb") as file:
        yield from map(json.loads, file)


def _openai(body: dict[str, Any], spool: Path, out: Path) -> list[Path]:
    parts = []
    for number, lines in groupby(_openai_lines(body, spool), itemgetter(0)):
        parts.append(spool.with_name(f"part-{number}"))
        with parts[-1].open("wb") as file:
            file.writelines(line for _, line in lines)
    numbered = [out.with_stem(f"{out.stem}-{n:05}") for n in range(1, len(parts) + 2)]
    names = [out] if len(parts) <= 1 else numbered[:-1]
    for stale in {out, numbered[0], numbered[-1]} - {*names}:
        if stale.exists():
            logger.warning("%s is from an earlier job; do not upload it with this one", stale)
    return [part.replace(name) for part, name in zip(parts or [spool], names, strict=True)]


def _openai_lines(body: dict[str, Any], spool: Path) -> Iterator[tuple[int, bytes]]:
    """Return each request with the number of its file.

    Within a file, `custom_id` must be unique.
    """
    part, size, used = 0, 0, set[str]()
    for response in _responses(spool):
        name = response.get("id") or f"row-{response['row']}"
        while name in used:
            name += f"#row-{response['row']}"
        request = {"custom_id": name, "method": "POST", "url": "/v1/chat/completions"}
        prompt = {key: response[key] for key in ("messages", "tools") if key in response}
        line = f"{as_text({**request, 'body': body | prompt})}\n".encode()
        if len(used) == OPENAI_REQUESTS or size + len(line) > OPENAI_BYTES:
            part, size, used = part + 1, 0, set()
        used.add(name)
        size += len(line)
        yield part, line


def _parquet(format: str, spool: Path, out: Path) -> list[Path]:
    import pyarrow as pa
    import pyarrow.parquet

    text, number, real = pa.string(), pa.int64(), pa.float64()
    shown = dict.fromkeys(("id", "input", "output", "image", "metadata", "history", "steps"), text)
    fields = dict.fromkeys(("row", "pool_revision", "demo_tokens", "tools_left_out"), number)
    fields |= dict.fromkeys(
        ("id", "metadata", "selector", "version", "stop_reason", "tools", "warnings"), text
    )
    fields |= {"truncated": pa.bool_(), "pool_distance": real}
    fields["demonstrations"] = pa.list_(pa.struct({**shown, "score": real, "pinned": pa.bool_()}))
    if format == "text":
        fields["prompt"] = text
    elif format == "responses":
        fields |= {"instructions": text, "input": text}
    else:
        fields["messages"] = pa.list_(
            pa.struct(dict.fromkeys(("role", "content", "tool_calls", "tool_call_id"), text))
        )
        fields |= {"system": text} if format == "anthropic" else {}
    schema, whole, rows = pa.schema(fields), spool.with_name("parquet"), _responses(spool)
    with pyarrow.parquet.ParquetWriter(whole, schema) as writer:
        while group := [_flat(row) for row in islice(rows, _ROWS_PER_GROUP)]:
            writer.write_table(pa.Table.from_pylist(group, schema))
    return [whole.replace(out)]


def _flat(response: dict[str, Any]) -> dict[str, Any]:
    """Flatten a response for Parquet.

    A column has one type, so values of any shape are written as JSON text.
    """
    for part in (response, *response["demonstrations"], *response.get("messages", ())):
        for name in part.keys() & _ANY_SHAPE:
            part[name] = None if name == "content" and part[name] is None else as_text(part[name])
    return response
