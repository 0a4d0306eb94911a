"""Reads a provider's request as the parts that decide its answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shotpick.conversations.apis import Api, Body
from shotpick.conversations.turns import SYSTEM_ROLES, Message, text_of
from shotpick.limits import MAX_QUERY_CHARS
from shotpick.values import digest, without_nulls

ANY_JSON = {"type": "object"}
"""Stands for the schema of a call that asks for JSON and gives none."""
_HARMLESS = {
    *("model", "stream", "stream_options", "store", "service_tier", "metadata", "user"),
    *("safety_identifier", "prompt_cache_key", "prompt_cache_retention", "cache_control"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "temperature", "top_p", "top_k"),
    *("seed", "reasoning_effort", "reasoning", "thinking", "verbosity", "effort"),
}
"""Fields that ask for nothing but the answer. Any other sends the call to the LLM."""
_AS_IF_ABSENT = {"n": 1, "logprobs": False, "background": False, "truncation": "disabled"}
_WRAPPERS, _FORMATS = ("text", "output_config"), ("response_format", "output_format", "format")
_OF_A_TURN = {"role", "content", "type"}
_OF_A_PART = {"type", "text", "cache_control", "prompt_cache_breakpoint"}


@dataclass(frozen=True)
class Question:
    """What one call asks, in any of the three APIs."""

    model: str
    system: str
    """All text before the last user turn."""
    asked: str
    """The last user turn."""
    schema: dict[str, Any] | None
    tools: list[Any]
    others: dict[str, Any]
    """The fields and Shotpick's options that are not known to be harmless."""
    learnable: bool
    """Whether it is all text, ends in the user's turn, and is short enough to be recorded."""

    @classmethod
    def of(cls, api: Api, body: Body, options: Mapping[str, Any] | None = None) -> "Question":
        """Read a request. `ValueError` says that it has no messages."""
        messages, others, schema = api.messages(body), dict(options or {}), None
        fields = {k: v for k, v in body.items() if k not in (api.conversation, api.system, "tools")}
        for name in _WRAPPERS:
            if isinstance(fields.get(name), dict):
                fields |= fields.pop(name)
        for name, value in without_nulls(fields).items():
            if name in _FORMATS and (found := _schema_in(value)) is not None:
                schema = found or schema
            elif name not in _HARMLESS and value not in ([], _AS_IF_ABSENT.get(name)):
                others[name] = value
        plain = bool(messages) and all(map(_is_text, messages)) and messages[-1]["role"] == "user"
        earlier = (
            text_of(turn) if turn["role"] in SYSTEM_ROLES else f"{turn['role']}: {text_of(turn)}"
            for turn in (messages[:-1] if plain else ())
        )
        spoken = [turn for turn in messages if turn.get("role") == "user" and text_of(turn)]
        system, asked = "\n".join(earlier), text_of(spoken[-1]) if spoken else ""
        fits = plain and len(system) + len(asked) <= MAX_QUERY_CHARS and bool(asked.strip())
        tools = body.get("tools") if isinstance(body.get("tools"), list) else []
        return cls(
            str(body.get("model", ""))[:200], system, asked, schema, tools or [], others, fits
        )

    @cached_property
    def frame(self) -> str:
        """A hash of all that is no text. Calls of one kind share it."""
        return digest([self.schema, self.tools, self.others], 8).hex()

    @property
    def plain(self) -> bool:
        """Whether it asks for nothing but an answer, so that Shotpick could give that."""
        return self.learnable and not (self.tools or self.others)


def _schema_in(format: Any) -> dict[str, Any] | None:
    """Return a response format's schema: empty for plain text, and None if it is not known."""
    match format:
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
        case {"type": "json_schema", "schema": dict(schema)}:
            return schema
        case {"type": "json_object"}:
            return ANY_JSON
        case {"type": "text"}:
            return {}
    return None


def _is_text(turn: Message) -> bool:
    content = turn.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    return (
        turn.get("role") in (*SYSTEM_ROLES, "user", "assistant")
        and without_nulls(turn).keys() <= _OF_A_TURN
        and all(
            isinstance(part, dict)
            and isinstance(part.get("text"), str)
            and part.keys() <= _OF_A_PART
            for part in parts
        )
    )
