"""Reads the Vercel AI SDK's model messages and UI messages."""

from collections.abc import Iterator
from typing import Any

from shotpick.conversations.sources.blocks import listed, tool_result, tool_use
from shotpick.values import as_text

_FAILED = ("error-text", "error-json", "execution-denied", "output-error", "output-denied")


def split(entry: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Make several messages of a UI message, which holds all the steps of an answer."""
    if not entry.keys() & {"parts", "toolInvocations"}:
        return None
    parts = listed(entry, "parts")
    if not any(map(_invocation, parts)):
        if not (made := listed(entry, "toolInvocations")):
            return None
        parts, step = [], None
        for one in made:
            if isinstance(one, dict) and step != (step := one.get("step")):
                parts.append({"type": "step-start"})
            parts.append({"type": "tool-invocation", "toolInvocation": one})
        parts.append({"type": "text", "text": entry.get("content") or ""})
    rest = {k: v for k, v in entry.items() if k not in ("parts", "toolInvocations", "content")}
    return [rest | message for message in _steps(parts) if any(message["content"])]


def _steps(parts: list[Any]) -> Iterator[dict[str, Any]]:
    said: list[Any] = []
    results: list[Any] = []
    for part in [*parts, None]:
        call = _invocation(part)
        if part is None or (results and not call):
            yield from ({"content": said}, {"role": "tool", "content": results})
            said, results = [], []
        if call:
            name, state = call.get("toolName") or call["type"][len("tool-") :], call.get("state")
            if not call.get("providerExecuted"):
                said.append(tool_use(call["toolCallId"], name, call.get("input", call.get("args"))))
                output = call.get("output", call.get("result", call.get("errorText")))
                if output is not None or state in _FAILED:
                    failed = state in _FAILED
                    results.append(tool_result(call["toolCallId"], output or "", failed=failed))
        elif part not in (None, {"type": "text", "text": ""}):
            said.append(part)


def _invocation(part: Any) -> dict[str, Any] | None:
    match part:
        case {"toolInvocation": {"toolCallId": _, "toolName": _} as call}:
            return dict(call)
        case {"type": str(), "toolCallId": _, "state": _}:
            return dict(part)
    return None


def rewritten(entry: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(entry.get("content"), list):
        return entry
    parts = map(_part, listed(entry, "content"))
    return entry | {"content": [part for part in parts if part is not None]}


def _part(part: Any) -> Any:
    match part:
        case {"type": "tool-call", "providerExecuted": True} | {"type": "step-start"}:
            return None
        case {"type": "source" | "source-url" | "source-document"}:
            return None
        case {"type": "tool-approval-request" | "tool-approval-response"}:
            return None
        case {"type": "tool-call"}:
            arguments = part.get("input", part.get("args"))
            return tool_use(part.get("toolCallId"), part.get("toolName"), arguments)
        case {"type": "tool-result", "output": {"type": kind} as output}:
            said = as_text(output.get("value", output.get("reason", "")))
            return tool_result(part.get("toolCallId"), said, failed=kind in _FAILED)
        case {"type": "tool-result"}:
            said = part.get("result", part.get("output", ""))
            return tool_result(part.get("toolCallId"), said, failed=part.get("isError") is True)
        case {"type": "image", "image": str(image)}:
            return {"image_url": image}
    return part
