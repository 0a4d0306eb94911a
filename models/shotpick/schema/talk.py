"""Reads a caller's conversation, in whichever provider's form it was sent."""

import re
from typing import Any

from shotpick.errors import DataError
from shotpick.schema.conversation import Message, check_messages, check_roles
from shotpick.schema.sources import normalised, unmarked

NOTE_OPENS, NOTE_CLOSES = "<shotpick_examples>", "</shotpick_examples>"
_REFERENCE = re.compile(r'<example ref="([0-9a-f]{8})">')
_CHAT_PARTS = ("text", "image_url", "input_audio", "file", "refusal")


def in_chat_form(messages: list[Any]) -> bool:
    """Tell whether messages are OpenAI's chat. `ValueError` says what is wrong with one."""
    return _in_chat_form(check_messages(messages))


def _in_chat_form(messages: list[Any]) -> bool:
    return all(
        part.get("type") in _CHAT_PARTS
        for turn in check_roles(messages)
        if isinstance(turn.get("content"), list)
        for part in turn["content"]
    ) and not any(turn.keys() & {"parts", "additional_kwargs"} for turn in messages)


def own_turns(messages: list[Any]) -> list[Message]:
    """Convert checked messages to OpenAI's chat form, without the notes that their caller kept."""
    messages = [message for message in messages if not _note_in(message)]
    try:
        if _in_chat_form(messages):
            return messages
    except ValueError as error:
        if not any(isinstance(m, dict) and m.keys() & {"type", "tool_calls"} for m in messages):
            raise error
    try:
        return [unmarked(turn) for turn in normalised(messages, strict=False)]
    except DataError as error:
        raise ValueError(str(error)) from None


def noted_references(messages: list[Any]) -> list[int]:
    """List the examples that the kept notes have shown already, by their `reference`."""
    return [int(ref, 16) for message in messages for ref in _REFERENCE.findall(_note_in(message))]


def _note_in(message: Any) -> str:
    if not isinstance(message, dict) or message.get("role") != "user":
        return ""
    match message.get("content"):
        case str(text) | [{"text": str(text)}] if text.startswith(NOTE_OPENS):
            return text if text.endswith(NOTE_CLOSES) else ""
    return ""
