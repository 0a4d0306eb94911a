"""Reads Label Studio's exports, JSON and JSON-MIN, as rows with a `label`."""

from typing import Any

_BOOKKEEPING = ("annotator", "annotation_id", "created_at", "updated_at", "lead_time")


def is_labelled_task(row: Any) -> bool:
    """Tell a row of JSON-MIN that someone has labelled."""
    return isinstance(row, dict) and "annotation_id" in row and "annotator" in row


def flattened(row: dict[str, Any]) -> dict[str, Any]:
    """Give a task's data and its latest annotation. Any other row is returned as it is."""
    match row:
        case {"data": dict(data), "annotations": list(annotations)}:
            done = [a for a in annotations if isinstance(a, dict) and not a.get("was_cancelled")]
            label = _label(done[-1].get("result")) if done else None
            return {"id": row.get("id"), **data, "label": label}
        case _ if is_labelled_task(row):
            rest = {name: value for name, value in row.items() if name not in _BOOKKEEPING}
            own = [name for name in rest if name not in ("id", "text")]
            return rest | {"label": rest[own[0]]} if len(own) == 1 and "text" in rest else rest
    return row


def _label(results: Any) -> Any:
    whole, spans = {}, []
    for found in results if isinstance(results, list) else ():
        match found:
            case {"value": {"text": str(text), "labels": [kind, *_]}}:
                spans.append({"text": text, "type": kind})
            case {"value": {"choices": list(given)} | {"text": list(given)}}:
                whole[str(found.get("from_name"))] = given[0] if len(given) == 1 else given
            case {"value": {"rating": number} | {"number": number}}:
                whole[str(found.get("from_name"))] = number
    whole |= {"spans": spans} if spans else {}
    return next(iter(whole.values())) if len(whole) == 1 else whole or None
