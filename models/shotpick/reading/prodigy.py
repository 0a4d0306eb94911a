"""Reads Prodigy's annotations as rows with a `label`."""

from typing import Any

_OWN = (
    "text",
    "label",
    "answer",
    "accept",
    "options",
    "spans",
    "tokens",
    "meta",
    "config",
    "score",
)


def is_task(row: dict[str, Any]) -> bool:
    """Tell a task that was shown to someone. Its `answer` is their verdict, and not the output."""
    marked = (
        "_task_hash" in row or "_input_hash" in row or row.keys() & {"label", "spans", "accept"}
    )
    return bool(marked) and row.get("answer") in ("accept", "reject", "ignore")


def flattened(row: dict[str, Any]) -> dict[str, Any] | None:
    """Give an accepted task's text and what was chosen or marked in it. None for any other task."""
    if row["answer"] != "accept":
        return None
    label, text = row.get("label"), row.get("text")
    if isinstance(chosen := row.get("accept"), list):
        label = chosen[0] if len(chosen) == 1 else chosen or None
    elif (
        isinstance(text, str) and (label is None or "spans" in row) and _are_spans(row.get("spans"))
    ):
        marked = [{"text": text[s["start"] : s["end"]], "type": s["label"]} for s in row["spans"]]
        label = marked if label is None else label
    rest = {name: value for name, value in row.items() if name not in _OWN and name[:1] != "_"}
    return rest | ({"text": text} if "text" in row else {}) | {"label": label}


def _are_spans(spans: Any) -> bool:
    return isinstance(spans, list) and all(
        isinstance(span, dict)
        and "label" in span
        and isinstance(span.get("start"), int)
        and isinstance(span.get("end"), int)
        for span in spans
    )
