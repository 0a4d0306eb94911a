"""Knows the words that logs use for who is speaking."""

from typing import Any

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer", "client", "caller", "visitor"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "chatbot"), "assistant"),
    **dict.fromkeys(("ai", "agent"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
}
_WHO = ("role", "speaker", "sender", "author", "source")
_WHAT = ("content", "text", "message", "utterance")


def recognises(entry: dict[str, Any]) -> bool:
    """Tell a message whose speaker or text stands under another name than usual."""
    return _names(entry) is not None


def rewritten(entry: dict[str, Any]) -> dict[str, Any]:
    if ("role" in entry and "content" in entry) or (names := _names(entry)) is None:
        return entry
    rest = {name: value for name, value in entry.items() if name not in names}
    return rest | {"role": _speaker(entry[names[0]]), "content": entry[names[1]]}


def _names(entry: dict[str, Any]) -> tuple[str, str] | None:
    who = next((name for name in _WHO if name in entry), None)
    if who is None or _speaker(entry[who]) not in ROLES:
        return None
    return next(((who, name) for name in _WHAT if isinstance(entry.get(name), str)), None)


def _speaker(value: Any) -> str:
    return str(value.get("role") if isinstance(value, dict) else value).lower()
