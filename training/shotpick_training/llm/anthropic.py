"""Anthropic's Messages API, which gives generated text and no probabilities."""

from dataclasses import replace
from functools import partial
from typing import Any

from shotpick.conversations.anthropic import for_anthropic, tools_for_anthropic
from shotpick.values import as_text
from shotpick.values.tools import as_output
from shotpick_training.llm.base import Call, Reply
from shotpick_training.llm.remote import (
    Connection,
    EmptyReplyError,
    OutOfRoomError,
    RefusedError,
    RemoteLLM,
    counted,
    cut_short,
)
from shotpick_training.llm.thinking import after_thinking, thinks_aloud


class AnthropicLLM(RemoteLLM):
    """A model behind Anthropic's Messages API."""

    chat = True
    scoring = "text"

    def __init__(self, model: str, connection: Connection) -> None:
        super().__init__(
            f"anthropic:{model}", connection, "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"
        )
        import anthropic

        self._sdk = anthropic
        url = str(self._url.copy_with(query=None))
        # Gateways that stand before the API may know only this header.
        headers = {"x-api-key": self._key} if self._key else {}
        self._client = anthropic.Anthropic(
            base_url=url, default_headers=headers, **self._client_settings()
        )
        self._fixed: dict[str, Any] = {"model": model, "temperature": 0}
        thinking = connection.options.get("thinking")
        if isinstance(thinking, dict):  # The API wants the cap above this.
            self.thinking_room = int(thinking.get("budget_tokens") or 0)
        probe = Call([{"role": "user", "content": "Count on: one, two, three,"}])
        try:
            self._probing(partial(self._answer, probe), probe)
        except RefusedError as error:
            if "temperature" not in str(error):
                raise
            del self._fixed["temperature"]
            self._probing(partial(self._answer, probe), probe)

    def _answer(self, call: Call, room: int) -> Reply:
        assert not isinstance(call.prompt, str)
        system, messages = for_anthropic(call.prompt)
        body = {**self._fixed, "max_tokens": call.max_tokens + room, "messages": messages}
        body |= {"system": system or None, "tools": tools_for_anthropic(call.tools) or None}
        return self._post("/messages", body, partial(self._parse, call))

    def _parse(self, call: Call, data: Any) -> Reply:
        blocks, usage, reason = data["content"], data.get("usage") or {}, data.get("stop_reason")
        written = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [
            {"name": b["name"], "arguments": b["input"]} for b in blocks if b["type"] == "tool_use"
        ]
        text = as_text(as_output(calls)) if calls else after_thinking(written)
        read = sum(
            usage.get(f"{kind}input_tokens") or 0 for kind in ("", "cache_read_", "cache_creation_")
        )
        reply = counted(call, text, read, usage.get("output_tokens"))
        thought = thinks_aloud(written) or any("thinking" in block["type"] for block in blocks)
        self._thinks |= thought
        if reason == "refusal":
            return replace(reply, text=None, refused="the model refused")
        if reason == "max_tokens" and (thought or not text.strip()) and cut_short(call, text):
            raise OutOfRoomError(reply)
        if not text.strip():
            chose_to = reason == "end_turn" and usage.get("output_tokens")
            raise EmptyReplyError(reason, reply if chose_to else None)
        return reply
