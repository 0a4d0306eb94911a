"""Reasons not to be sure of an answer, which a query's vector does not show."""

import re
from collections.abc import Iterable

_DENIAL = re.compile(
    r"(?:\b(?:not|never|no longer|cannot|dont|nicht|kein\w*|pas|nunca|não|non|niet)|n['\u2019]t)\b"
    r"((?: +[\w']+){1,5})"
)
_ANY_DENIAL = re.compile(
    r"n['\u2019]t\b|\b(?:no|not|never|cannot|without|un\w+|(?:do|did|does|ca|wo|is|has)nt"
    r"|nicht|kein\w*|pas|nunca|não|non|niet)\b"
)
_STEM = 5


def denies(text: str) -> bool:
    """Tell whether a text holds a denial, such as "do not"."""
    return _DENIAL.search(text.lower()) is not None


def denies_what_they_ask(query: str, neighbours: Iterable[str]) -> bool:
    """Tell whether a query denies something that all its neighbours with that word plainly ask for.

    An encoder puts "do not cancel" right beside "cancel", although the two want the opposite.
    """
    denied = {stem for scope in _DENIAL.findall(query.lower()) for stem in _stems(scope)}
    texts = [text.lower() for text in neighbours]
    plain = [_stems(text) for text in texts if not _ANY_DENIAL.search(text)]
    also_denied = {
        stem for text in texts for scope in _DENIAL.findall(text) for stem in _stems(scope)
    }
    asked_for = (
        stem for stem in denied - also_denied if 2 * sum(stem in own for own in plain) >= len(texts)
    )
    return len(plain) == len(texts) or any(asked_for)


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in re.findall(r"\w{4,}", text)}
