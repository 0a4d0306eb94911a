"""Examples' keys, stored beside them so that no replica has to embed them again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pybase64 import b64decode, b64encode_as_string

from shotpick import Example
from shotpick.pool import Segment

Keyed = dict[str, Any]
"""The version of the bundle that made them, and each array's shape and bytes."""

_TYPES = {"keys": "<f4", "vectors": "<f4", "features": "<f4", "facts": "<i8", "tags": "<i8"}


def pack(rows: Segment, version: str) -> Keyed:
    packed: Keyed = {"version": version}
    for name, kind in _TYPES.items():
        if name != "vectors" or rows.vectors is not rows.keys:
            array = np.ascontiguousarray(getattr(rows, name), kind)
            packed[name] = [array.shape, b64encode_as_string(array.tobytes())]
    return packed


def unpack(packed: Keyed | None, examples: Sequence[Example], version: str) -> Segment | None:
    """Put stored keys back with their examples. Return None if they are another version's."""
    if not packed or packed["version"] != version:
        return None
    found = {
        name: np.frombuffer(b64decode(packed[name][1], validate=True), kind).reshape(
            packed[name][0]
        )
        for name, kind in _TYPES.items()
        if name in packed
    }
    vectors = found.get("vectors", found["keys"])
    return Segment(
        examples, found["keys"], found["facts"], found["tags"], vectors, found["features"]
    )
