"""Telling a model's answer from the thinking before it."""

import re
from collections.abc import Sequence

from shotpick_training.llm.logprobs import Position

_OPENS = re.compile(r"\s*(<think>|<thinking>|\[THINK\])")
_CLOSES = re.compile(r"</think>|</thinking>|\[/THINK\]")
_END_TOKEN = re.compile(r"<[|/\uff5c].*>|<(eos|end_of_turn)>")


def thinks_aloud(text: str) -> bool:
    """Tell whether a text holds thinking.

    Some chat templates open the tag themselves, so that only its end shows.
    """
    return bool(_OPENS.match(text) or _CLOSES.search(text))


def after_thinking(text: str) -> str:
    """Return the text after the thinking, or nothing if that never ended."""
    if len(parts := _CLOSES.split(text)) > 1:
        return parts[-1].lstrip()
    return "" if _OPENS.match(text) else text


def answer_positions(found: Sequence[Position], answer: str) -> Sequence[Position]:
    """Return the tokens from where the answer begins, or none if they do not spell it."""
    spelled = ["" if _END_TOKEN.fullmatch(position.token) else position.token for position in found]
    start = "".join(spelled).rfind(answer.strip())
    for place, token in enumerate(spelled if start >= 0 else ()):
        if (start := start - len(token)) < 0:
            return found[place:]
    return []
