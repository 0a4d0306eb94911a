"""Says which text of a query or an example the encoder sees."""

from shotpick.conversations.turns import last_user_turn, text_of
from shotpick.prompts.template import Template
from shotpick.schema.contexts import masked_question
from shotpick.schema.examples import Example, Input
from shotpick.values import as_text

_SHORT_TURN_WORDS = 6


def embedded_example(template: Template, example: Example) -> str:
    """Return the text to embed for an example.

    A short turn says little alone, so it is embedded with the user's turn before it.
    """
    text = embedded(template, example.input, example.image, example.context)
    before = last_user_turn(example.history or [])
    if before is None or example.image or len(text.split()) > _SHORT_TURN_WORDS:
        return text
    return f"{text_of((example.history or [])[before])}\n{text}"


def embedded(
    template: Template, value: Input, image: str | None = None, context: str | None = None
) -> str:
    """Return what the encoder sees of an input: its text, or its image."""
    if image is not None:
        return image
    if isinstance(value, str):
        text = value
    else:
        text = "\n".join(
            as_text(value[name]) for name in template.embed_fields or template.field_order(value)
        )
    text = text.removeprefix(template.shared_opening) or text
    return masked_question(text, context) if context and template.contexts else text
