"""Reads ShareGPT's `from` and `value`, and calls that fine-tuning sets write into the text."""

from typing import Any

from shotpick.conversations.sources.blocks import tool_use
from shotpick.values.tools import calls_of, tagged_calls


def rewritten(entry: dict[str, Any]) -> dict[str, Any]:
    if "from" in entry:
        entry = {"role": entry["from"], "content": entry.get("value", ""), **entry}
    role, content = entry.get("role"), entry.get("content")
    if role == "function_call":
        return entry | {"role": "assistant", "content": _uses(content)}
    if role in ("assistant", "gpt", "model") and isinstance(content, str):
        text, written = tagged_calls(content)
        if written:
            return entry | {"content": [text, *(use for one in written for use in _uses(one))]}
    return entry


def _uses(written: Any) -> list[dict[str, Any]]:
    calls = calls_of(written) or [{"name": None, "arguments": None}]
    return [tool_use(None, call["name"], call["arguments"]) for call in calls]
