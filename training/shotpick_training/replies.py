"""Finds the answer in a chat model's reply."""


def label_form(text: str) -> str:
    """Strip from a label the case, quotes, emphasis and full stop that chat models add."""
    return text.strip().strip("\"'`*. ").casefold() or text.strip()
