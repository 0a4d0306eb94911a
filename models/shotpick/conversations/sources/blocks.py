"""The parts that every source's calls and results are rewritten to."""

from typing import Any

from shotpick.errors import DataError
from shotpick.values import without_nulls


def tool_use(call_id: Any, name: Any, arguments: Any) -> dict[str, Any]:
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def tool_result(call_id: Any, content: Any, *, failed: bool = False) -> dict[str, Any]:
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": failed}


def listed(entry: dict[str, Any], key: str) -> list[Any]:
    """Return a message's list of parts or calls, without the nulls that Parquet pads them with."""
    if not isinstance(found := entry.get(key) or [], list):
        raise DataError(f'has a message whose "{key}" is not a list')
    return [without_nulls(item) for item in found]
