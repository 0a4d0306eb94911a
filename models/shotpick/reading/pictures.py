"""The `image` column."""

import os
from pathlib import Path
from typing import Any

from shotpick.errors import DataError
from shotpick.values.images import as_base64, decode

_LONGEST_PATH = 1024


def load_image(cell: Any, folder: Path) -> str:
    """Load an image that a cell holds or names, check that it decodes, and return its base64."""
    if isinstance(cell, dict):  # As Hugging Face's Parquet files have it.
        cell = cell.get("bytes") or cell.get("path")
    try:
        if isinstance(cell, str) and cell.startswith(("http://", "https://")):
            raise DataError(
                "is a URL; download it and give its path, or rename the column to keep it as "
                "metadata"
            )
        if isinstance(cell, str) and len(cell) <= _LONGEST_PATH and not cell.startswith("data:"):
            path = folder / cell.strip()
            cell = path if "." in cell or os.path.exists(path) else cell
        decode(image := as_base64(cell))
    except DataError as error:
        raise DataError(f'"image" {error}') from None
    return image
