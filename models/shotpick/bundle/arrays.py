"""Arrays on disk that may be larger than memory."""

import io
import math
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from shotpick.runtime.arrays import Floats


@contextmanager
def growing_array(path: Path, width: int) -> Iterator[Callable[[Floats], object]]:
    """Yield a function that appends rows to a `.npy` file."""
    header: dict[str, Any] = {"descr": "<f4", "fortran_order": False, "shape": (0, width)}
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, header)  # NumPy leaves room for the row count to grow.
        start = file.tell()
        yield lambda rows: file.write(rows.astype("<f4", copy=False).tobytes())
        header["shape"] = ((file.tell() - start) // (4 * width), width)
        file.seek(0)
        npy.write_array_header_1_0(file, header)


def halve(path: Path, rows: Floats) -> None:
    """Replace a `.npy` file with its `rows` in half precision."""
    partial = path.with_suffix(".half")
    halved = npy.open_memmap(partial, "w+", np.float16, rows.shape)
    halved[:] = rows
    halved.flush()
    partial.replace(path)


def view_array(content: bytes | mmap.mmap) -> NDArray[Any]:
    """Return a `.npy` file's array, without a copy. Raises `ValueError` for anything else."""
    head = io.BytesIO(content[:4096])
    npy.read_magic(head)
    shape, by_column, dtype = npy.read_array_header_1_0(head)
    flat = np.frombuffer(content, dtype, math.prod(shape), head.tell())
    return flat.reshape(shape, order="F" if by_column else "C")
