"""Parquet files. Values keep their types, as far as JSON has them."""

from collections.abc import Iterator
from pathlib import Path

from shotpick.errors import DataError
from shotpick.reading.frames import plain, with_label_names, without_padding
from shotpick.reading.record import Record
from shotpick.runtime.extras import require
from shotpick.values.tools import parsed


def parquet(path: Path) -> Iterator[Record]:
    require("parquet", "Parquet", "pyarrow")
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            names = [name for name in file.schema_arrow.names if name != "__index_level_0__"]
            classes = _label_names(file.schema_arrow.metadata)
            batches = file.iter_batches(256, columns=names, use_threads=False)
            for number, row in enumerate((row for b in batches for row in b.to_pylist()), 1):
                yield Record(number, without_padding(with_label_names(plain(row), classes)))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"is not a readable Parquet file ({error})") from None


def _label_names(metadata: dict[bytes, bytes] | None) -> dict[str, list[str]]:
    match parsed((metadata or {}).get(b"huggingface", b"").decode(errors="replace")):
        case {"info": {"features": dict(features)}}:
            kinds = {name: kind for name, kind in features.items() if isinstance(kind, dict)}
            return {name: kind["names"] for name, kind in kinds.items() if "names" in kind}
    return {}
