"""Answer probabilities from the log-probabilities that OpenAI-style servers return."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from shotpick_training.llm.replies import label_form

ENDING = "\n\nA"
"""Follows an echoed answer, so that its end is tokenized as it is between two examples."""

_FLOOR = 1e-9


class Position(NamedTuple):
    """One generated token, with its log-probability and its alternatives."""

    token: str
    logprob: float | None
    top: dict[str, float]


def positions(logprobs: Any) -> list[Position]:
    """Read a reply's tokens and their log-probabilities, in the chat shape or the older one."""
    if not logprobs:
        return []
    if "content" in logprobs:
        return [
            Position(
                item["token"],
                item["logprob"],
                {other["token"]: other["logprob"] for other in item.get("top_logprobs") or ()},
            )
            for item in logprobs["content"] or ()
        ]
    tops = logprobs.get("top_logprobs") or [None] * len(logprobs["tokens"])
    columns = zip(logprobs["tokens"], logprobs["token_logprobs"], tops, strict=True)
    return [Position(token, logprob, top or {}) for token, logprob, top in columns]


def echoes(found: Sequence[Position], prompt: str) -> bool:
    """Tell whether the prompt's own tokens were scored.

    Some servers answer 200 and ignore `echo`.
    """
    spelled = "".join(position.token for position in found)
    return prompt in spelled and all(position.logprob is not None for position in found[1:])


class Echoed(NamedTuple):
    """An answer's score, as read from a server that echoes the prompt."""

    logprob: float
    greedy: bool
    prompt_tokens: int


def echoed_answer(found: Sequence[Position], answer: str) -> Echoed:
    """Return the log-probability of `answer` and its end, and whether greedy decoding would give
    it.

    `found` covers the prompt, the answer, `ENDING` and one generated token. It is read from the
    back, because servers differ in how they spell the tokens that open a prompt.
    """
    start, needed = len(found) - 1, len(answer + ENDING)
    while needed > 0 or not found[start - 1].token:  # The first bytes of a letter have no text.
        start -= 1
        needed -= len(found[start].token)
    total, greedy, newlines = 0.0, True, 0
    for token, logprob, top in found[start:]:
        if logprob is None:
            raise ValueError("an answer's token has no log-probability")
        total += logprob
        newlines += token.count("\n")
        ended = newlines > answer.count("\n")
        best = max(top, key=top.__getitem__, default=token)
        greedy &= top.get(best, logprob) <= logprob or (token.isspace() and ended and "\n" in best)
        if ended:
            break
    return Echoed(total, greedy, start)


def from_alternatives(
    found: Sequence[Position], text: str, answers: Sequence[str]
) -> list[float] | None:
    """Estimate each answer's log-probability from one generation and its runner-up tokens.

    A runner-up's probability is shared among the answers that it could begin. None if nothing
    points to any answer.
    """
    forms = [label_form(answer) for answer in answers]
    mass = [0.0] * len(answers)
    written, path = "", 0.0
    for token, logprob, top in found:
        for other, other_logprob in top.items():
            start = label_form(written + other)
            # Punctuation after a finished answer adds nothing, and begins no longer answer.
            ended = start == label_form(written)
            fits = [
                i for i, f in enumerate(forms) if f == start or (f.startswith(start) and not ended)
            ]
            for i in fits if other != token and start else ():
                mass[i] += math.exp(path + other_logprob) / len(fits)
        written, path = written + token, path + (logprob or 0.0)
    for i, form in enumerate(forms):
        mass[i] += math.exp(path) if form == label_form(text) else 0
    return [math.log(max(share, _FLOOR)) for share in mass] if any(mass) else None
