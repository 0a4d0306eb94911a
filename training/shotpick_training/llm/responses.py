"""Writes requests for OpenAI's Responses API, and reads its replies as chat completions."""

from typing import Any

from shotpick.conversations.responses import for_responses, tool_for_responses
from shotpick_training.llm.base import Call

_LEAST_OUTPUT_TOKENS = 16  # That API refuses a lower cap.
_ENDINGS = {"max_output_tokens": "length", "content_filter": "content_filter"}


def request_body(call: Call, room: int) -> dict[str, Any]:
    return {
        "input": call.prompt if isinstance(call.prompt, str) else [*for_responses(call.prompt)],
        "tools": [*map(tool_for_responses, call.tools)] or None,
        "max_output_tokens": max(_LEAST_OUTPUT_TOKENS, call.max_tokens + room),
        "store": False,
    }


def as_completion(response: Any) -> dict[str, Any]:
    """Reshape a response, so that one reader serves both APIs."""
    items, usage = response["output"], response.get("usage") or {}
    said = (i for i in items if i["type"] == "message" and i.get("phase") != "commentary")
    parts = [part for item in said for part in item["content"]]
    message = {
        "content": "".join(part.get("text") or "" for part in parts),
        "refusal": "".join(part.get("refusal") or "" for part in parts),
        "tool_calls": [
            {"function": {"name": item["name"], "arguments": item["arguments"]}}
            for item in items
            if item["type"] == "function_call"
        ],
    }
    reason = (response.get("incomplete_details") or {}).get("reason", "")
    return {
        "choices": [{"message": message, "finish_reason": _ENDINGS.get(reason, "stop")}],
        "usage": {
            "prompt_tokens": usage.get("input_tokens"),
            "completion_tokens": usage.get("output_tokens"),
            "completion_tokens_details": usage.get("output_tokens_details"),
        },
    }
