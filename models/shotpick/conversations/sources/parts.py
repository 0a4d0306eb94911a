"""Accounts for a message's parts and fields: each is read, safe to leave out, or reported."""

from typing import Any

from shotpick.conversations.turns import Message
from shotpick.conversations.verdicts import verdict_of
from shotpick.errors import DataError
from shotpick.values import as_text, without_nulls
from shotpick.values.tools import calls_of

_TEXTS = ("text", "input_text", "output_text", "refusal", None)
_UNSPOKEN = (
    *("thinking", "redacted_thinking", "reasoning", "reasoning_content", "compaction"),
    *("server_tool_use", "mcp_tool_use", "server_tool_call"),
)
_SAID = {
    *("role", "content", "from", "value", "tool_calls", "function_call", "tool_call_id", "refusal"),
    *("additional_kwargs", "artifact", "tool_call_chunks", "annotations", "citations", "logprobs"),
    *("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "thought"),
    *("type", "id", "name", "index", "object", "phase", "cache_control", "usage", "usage_metadata"),
}
_ABOUT = {
    *("weight", "loss", "train", "status", "state", "error", "is_error", "requestor", "metadata"),
    *("finish_reason", "stop_reason", "stop_sequence", "response_metadata", "invalid_tool_calls"),
    *("model", "model_name", "model_id", "canonical_system", "tool_call_ids", "chunk_position"),
    *("timestamp", "request_timestamp", "created_at", "createdAt", "duration", "cost", "turn_idx"),
    *("conversation_id", "session_id", "thread_id", "run_id", "agent", "message_type"),
    *("provider_name", "provider_url", "provider_details", "provider_response_id"),
    *("providerOptions", "providerMetadata", "provider_specific_fields"),
}


def spoken(parts: list[Any], *, strict: bool) -> Message:
    """Gather a message's text, calls and image. If `strict`, any unknown part is refused."""
    texts, turn = [], dict[str, Any](calls=[])
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        match part:
            case {"type": str(kind)} if kind in _UNSPOKEN or kind.endswith("tool_result"):
                pass
            case str(text) | {"text": str(text)} | {"refusal": str(text)} if (
                kind in _TEXTS or not strict
            ):
                texts.append(text)
            case {"type": "tool_use"}:
                call = {"name": part.get("name"), "arguments": part.get("input")}
                if not (calls := calls_of(call)) and strict:
                    raise DataError(
                        "has a tool call without a name, or whose arguments are no JSON object"
                    )
                made = calls[0] if calls else {"name": str(call["name"]), "arguments": {}}
                turn["calls"].append((part.get("id"), made))
            case (
                {"image_url": {"url": image}} | {"image_url": image} | {"source": {"data": image}}
            ) if "image" not in turn and kind != "document":
                turn["image"] = image
            case _ if strict or not isinstance(part, dict):
                named = f" (a part of the type {str(kind)[:40]!r})" if kind else ""
                raise DataError(
                    f"has a message with content other than text, calls and one image{named}"
                )
    return turn | {"content": "\n".join(filter(None, texts))}


def result_text(content: Any) -> str:
    """Write a tool's result as text."""
    parts = [*map(without_nulls, content)] if isinstance(content, list) else []
    if parts and all(isinstance(p, dict) and p.keys() & {"text", "source"} for p in parts):
        return "\n".join(str(part.get("text", "[image]")) for part in parts)
    return as_text(content)


def is_unwanted(entry: dict[str, Any]) -> bool:
    """Tell a message that its log marks as not to be learned, as bad, or as cut off."""
    if entry.keys() <= _SAID:
        return False
    return bool(
        any(entry.get(mark) in (0, "0", "False") for mark in ("weight", "loss", "train"))
        or entry.get("invalid_tool_calls")
        or verdict_of(entry, lambda name, _: name in _SAID).bad
    )


def unread_fields(entry: dict[str, Any]) -> list[str]:
    """Name the fields of a message that hold something, and whose meaning is not known."""
    unknown = sorted(entry.keys() - _SAID - _ABOUT)
    return [name for name in unknown if entry[name] not in (None, "", [], {}, False)]
