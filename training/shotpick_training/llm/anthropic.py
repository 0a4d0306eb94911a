"""Anthropic's Messages API, which gives generated text and no probabilities."""

from functools import partial
from typing import Any

from shotpick.prompts.messages import for_anthropic
from shotpick_training.llm.base import Call, Reply
from shotpick_training.llm.remote import (
    Connection,
    EmptyReplyError,
    RefusedError,
    RemoteLLM,
    counted,
)


class AnthropicLLM(RemoteLLM):
    chat = True
    scoring = "text"

    def __init__(self, model: str, connection: Connection) -> None:
        super().__init__(
            f"anthropic:{model}", connection, "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"
        )
        self._fixed: dict[str, Any] = {"model": model, "temperature": 0}
        probe = Call([{"role": "user", "content": "Count on: one, two, three,"}])
        try:
            self.probes.append(self._answer(probe))
        except RefusedError as error:
            if "temperature" not in str(error):
                raise
            del self._fixed["temperature"]
            self.probes.append(self._answer(probe))

    def _headers(self) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": self._key} if self._key else {})

    def _answer(self, call: Call) -> Reply:
        assert not isinstance(call.prompt, str)
        system, messages = for_anthropic(call.prompt)
        body = {**self._fixed, "max_tokens": call.max_tokens, "messages": messages}
        body |= {"system": system} if system else {}
        return self._post("/messages", body, partial(_parse, call))


def _parse(call: Call, data: Any) -> Reply:
    text = "".join(block["text"] for block in data["content"] if block["type"] == "text")
    usage, reason = data.get("usage") or {}, data.get("stop_reason")
    reply = counted(call, text, usage.get("input_tokens"), usage.get("output_tokens"))
    if not text.strip():
        chose_to = reason in ("end_turn", "refusal") and usage.get("output_tokens")
        raise EmptyReplyError(reason, reply if chose_to else None)
    return reply
