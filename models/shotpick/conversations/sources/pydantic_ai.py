"""Reads Pydantic AI's requests and responses, as `all_messages_json` writes them."""

from typing import Any

from shotpick.conversations.sources.blocks import listed, tool_result, tool_use


def split(entry: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Make messages of a request, whose parts have several speakers, or of a response."""
    if entry.get("kind") not in ("request", "response") or "parts" not in entry:
        return None
    parts = listed(entry, "parts")
    rest = {k: v for k, v in entry.items() if k not in ("parts", "kind", "instructions")}
    if entry["kind"] == "response":
        return [rest | {"role": "assistant", "content": [*map(_answer, parts)]}]
    told = (
        [{"role": "system", "content": entry["instructions"]}] if entry.get("instructions") else []
    )
    return [*told, *(rest | _request(part) for part in parts)]


def _request(part: Any) -> dict[str, Any]:
    match part:
        case {"part_kind": "system-prompt", "content": content}:
            return {"role": "system", "content": content}
        case {"part_kind": "user-prompt", "content": content}:
            return {"role": "user", "content": content}
        case {"part_kind": "tool-return" | "retry-prompt" as kind, "tool_name": str()}:
            failed = kind == "retry-prompt" or part.get("outcome", "success") != "success"
            said = tool_result(part.get("tool_call_id"), part.get("content", ""), failed=failed)
            return {"role": "tool", "content": [said]}
    return {"role": "user", "content": [_unknown(part)]}


def _answer(part: Any) -> Any:
    match part:
        case {"part_kind": "text", "content": text}:
            return {"text": text}
        case {"part_kind": "tool-call"}:
            return tool_use(part.get("tool_call_id"), part.get("tool_name"), part.get("args"))
        case {"part_kind": "thinking" | "builtin-tool-call" | "builtin-tool-return" | "compaction"}:
            return {"type": "thinking"}
    return _unknown(part)


def _unknown(part: Any) -> dict[str, Any]:
    return {"type": part.get("part_kind", part.get("type")) if isinstance(part, dict) else None}
