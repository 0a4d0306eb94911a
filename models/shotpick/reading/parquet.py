"""Parquet files. Values keep their types, as far as JSON has them."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shotpick.errors import DataError
from shotpick.reading.record import Record
from shotpick.runtime.extras import require


def parquet(path: Path) -> Iterator[Record]:
    require("parquet", "Parquet", "pyarrow")
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            names = [name for name in file.schema_arrow.names if name != "__index_level_0__"]
            batches = file.iter_batches(256, columns=names, use_threads=False)
            for number, row in enumerate((row for b in batches for row in b.to_pylist()), 1):
                yield Record(number, _plain(row))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"is not a readable Parquet file ({error})") from None


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and math.isnan(value):
        return None
    return value if value is None or isinstance(value, str | int | float | bytes) else str(value)
