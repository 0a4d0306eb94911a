"""Reads a caller's conversation, in whichever provider's form it was sent."""

import re
from typing import Any

from shotpick.conversations.sources import normalised, unmarked
from shotpick.conversations.turns import Message, check_messages, check_roles, text_of
from shotpick.errors import DataError

BLOCK_OPENS, BLOCK_CLOSES = "<shotpick_examples>", "</shotpick_examples>"
BLOCK = re.compile(f"(?s)^{BLOCK_OPENS}.*?{BLOCK_CLOSES}")
"""Examples as delimited text, at the start of a user's turn."""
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
    messages = [message for message in messages if not is_note(message)]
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


def kept_references(messages: list[Any]) -> list[int]:
    """List the examples that the messages hold already, by their references."""
    blocks = (BLOCK.match(text_of(turn)) for turn in messages if turn.get("role") == "user")
    return [int(ref, 16) for block in blocks if block for ref in _REFERENCE.findall(block[0])]


def is_note(message: Any) -> bool:
    """Tell a user's turn that holds nothing but Shotpick's examples."""
    if not isinstance(message, dict) or message.get("role") != "user":
        return False
    match message.get("content"):
        case str(text) | [{"text": str(text)}]:
            return text.endswith(BLOCK_CLOSES) and BLOCK.fullmatch(text) is not None
    return False
