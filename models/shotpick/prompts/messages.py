"""Chat messages, whose content is text, or an image followed by text."""

from collections.abc import Iterable
from typing import Any

from shotpick.schema.images import for_llm

Message = dict[str, Any]


def message(role: str, text: str, image: str | None = None) -> Message:
    """In OpenAI's form."""
    if image is None:
        return {"role": role, "content": text}
    url = "data:{};base64,{}".format(*for_llm(image))
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
    return {"role": role, "content": parts}


def text_of(turn: Message) -> str:
    content = turn["content"]
    return content if isinstance(content, str) else str(content[1]["text"])


def image_of(turn: Message) -> tuple[str, str] | None:
    """The media type and the base64 of a message's image."""
    if isinstance(content := turn["content"], str):
        return None
    kind, _, data = content[0]["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return kind, data


def for_anthropic(turns: Iterable[Message]) -> tuple[str, list[Message]]:
    """`system` and `messages`."""
    system, converted = "", []
    for turn in turns:
        if turn["role"] == "system":
            system = text_of(turn)
        elif image := image_of(turn):
            source = {"type": "base64", "media_type": image[0], "data": image[1]}
            parts = [{"type": "image", "source": source}, turn["content"][1]]
            converted.append({**turn, "content": parts})
        else:
            converted.append(turn)
    return system, converted
