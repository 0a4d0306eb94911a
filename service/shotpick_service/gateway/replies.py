"""Reads the LLM's answer and its token usage from a reply, as that passes through."""

import json
from contextlib import suppress
from typing import Any

from shotpick.limits import MAX_ANSWER_BYTES
from shotpick.schema.outcome import ReplyUsage
from shotpick.values import check_json
from shotpick.values.tools import as_output, calls_of, parsed

_MOST_HELD = 1 << 20
_WHOLE = (
    None,
    "stop",
    "tool_calls",
    "function_call",
    "end_turn",
    "stop_sequence",
    "tool_use",
    "completed",
    "in_progress",
    "queued",
)
"""How a reply may end. After any other ending, such as a pause, its text is no answer."""


class ReplyReader:
    """Reads the answer and the usage from a reply, whole or streamed, in any of the three APIs."""

    def __init__(self, *, streamed: bool) -> None:
        self._streamed, self._held, self._size = streamed, bytearray(), 0
        self._text: list[str] = []
        self._calls: dict[Any, dict[str, str]] = {}
        self._usage: dict[str, Any] = {}
        self._whole = True

    def feed(self, chunk: bytes) -> None:
        if len(self._held) > _MOST_HELD:
            self._whole = False
            return
        self._held += chunk
        if self._streamed and b"\n" in chunk:
            *lines, self._held = self._held.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    self._read(line[5:])

    def result(self) -> tuple[Any, ReplyUsage | None]:
        """Return the answer as an example's output, or None if it is not whole; and the usage."""
        if not self._streamed:
            self._read(self._held)
        made = [
            call | {"arguments": parsed(call["arguments"] or "{}")} for call in self._calls.values()
        ]
        answer = as_output(calls) if (calls := calls_of(made)) else "".join(self._text).strip()
        whole = self._whole and self._size <= MAX_ANSWER_BYTES and len(calls) == len(made)
        try:
            check_json(answer)
        except ValueError:  # Such as half a surrogate pair.
            whole = False
        return (answer or None) if whole else None, _usage(self._usage)

    def _read(self, content: bytes | bytearray) -> None:
        # The reply belongs to the caller, so nothing odd in it may disturb its way there.
        with suppress(ValueError, TypeError, AttributeError, LookupError, RecursionError):
            self._event(json.loads(content))

    def _event(self, event: dict[str, Any]) -> None:
        event = event.get("response") or event.get("message") or event
        self._usage |= {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
        choice: Any = next((c for c in event.get("choices") or () if not c.get("index")), {})
        delta = choice.get("delta") or choice.get("message") or event.get("delta")
        delta = delta if isinstance(delta, dict) else {}
        ends = choice.get("finish_reason"), event.get("stop_reason"), delta.get("stop_reason")
        self._whole &= all(end in _WHOLE for end in (*ends, event.get("status")))
        self._whole &= not event.get("error")
        self._say(delta.get("content") or delta.get("text"))
        for place, call in enumerate(delta.get("tool_calls") or ()):
            self._whole &= "custom" not in call  # Its input is no JSON, so it can be no example.
            self._call(call.get("index", place), **call.get("function", {}))
        if "partial_json" in delta and event["index"] in self._calls:
            self._call(event["index"], arguments=delta["partial_json"])
        if (block := event.get("content_block") or {}).get("type") == "tool_use":
            self._call(event["index"], block["name"])
        for place, item in enumerate(event.get("output") or event.get("content") or ()):
            if item.get("type") in ("function_call", "tool_use"):
                self._call(
                    place, item["name"], item.get("arguments") or json.dumps(item.get("input", {}))
                )
            self._whole &= item.get("type") != "custom_tool_call"
            if item.get("phase") == "commentary":
                continue
            for part in item["content"] if item.get("type") == "message" else [item]:
                self._say(part.get("text"))

    def _say(self, text: object) -> None:
        if isinstance(text, str) and self._has_room(text):
            self._text.append(text)

    def _call(
        self, place: Any, name: str | None = None, arguments: str | None = None, **_: Any
    ) -> None:
        if self._has_room(f"{name}{arguments}"):
            call = self._calls.setdefault(place, {"name": "", "arguments": ""})
            call["name"], call["arguments"] = (
                name or call["name"],
                call["arguments"] + (arguments or ""),
            )

    def _has_room(self, text: str) -> bool:
        self._size += len(text.encode(errors="replace"))
        return self._size <= MAX_ANSWER_BYTES


def _usage(told: dict[str, Any]) -> ReplyUsage | None:
    """Count all of the input. Anthropic reports the cached part beside it, and OpenAI within it."""
    with suppress(ValueError, TypeError, AttributeError, LookupError):
        details = told.get("prompt_tokens_details") or told.get("input_tokens_details") or {}
        read, written = (told.get(f"cache_{kind}_input_tokens", 0) for kind in ("read", "creation"))
        given = (
            told["prompt_tokens"]
            if "prompt_tokens" in told
            else told["input_tokens"] + read + written
        )
        return ReplyUsage(
            input_tokens=given,
            cached_tokens=details.get("cached_tokens") or read,
            cache_write_tokens=details.get("cache_write_tokens") or written,
            output_tokens=told.get("completion_tokens", told.get("output_tokens", 0)),
        )
    return None
