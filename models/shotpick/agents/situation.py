"""Describes where a conversation stands, for predicting the agent's next action."""

import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from shotpick.conversations.turns import Message, reports_error, text_of
from shotpick.runtime.arrays import Ints
from shotpick.values.tools import called_names

BUCKETS = 1 << 13
_WORD = re.compile(r"[^\W\d_]+|\?")
_CHARS = 400


def last_step(turns: Sequence[Message]) -> str:
    """Name the call whose result ends the turns, and how it went. Empty after a user's turn."""
    results: list[str] = []
    for turn in reversed(turns):
        if turn["role"] != "tool":
            break
        results.append(text_of(turn).strip())
    if not results or len(results) == len(turns):
        return ""
    names = ",".join(called_names(turns[-len(results) - 1].get("tool_calls") or []))
    if any(map(reports_error, results)):
        return f"{names} failed"
    return f"{names} {'empty' if all(said in ('', '[]', '{}') for said in results) else 'done'}"


def signs_of(turns: Sequence[Message]) -> Ints:
    """Hash what shows the next action: the last step, the calls so far, and the latest words."""
    hashed = {zlib.crc32(sign.encode()) % BUCKETS for sign in _signs(turns)}
    return np.array(sorted(hashed), np.int64)


def _signs(turns: Sequence[Message]) -> Iterator[str]:
    step = last_step(turns)
    stage = step.rpartition(" ")[2] or "asked"
    made = [",".join(called_names(t["tool_calls"])) for t in turns if t.get("tool_calls")]
    yield from (f"stage {stage}", f"step {step}", f"{stage} after {made[-1:]}")
    yield f"{stage} after two {made[-2:]}"
    yield from (f"{stage} has called {name}" for name in made)
    for role, most in (("user", 3), ("assistant", 2)):
        said = [text for turn in turns if turn["role"] == role and (text := text_of(turn))]
        for age, text in enumerate(reversed(said[-most:])):
            words = _WORD.findall((text[:_CHARS] if role == "user" else text[-_CHARS:]).lower())
            grams = [*words, *map(" ".join, pairwise(words))] if age == 0 else words
            yield from (f"{bool(step)} {role} {min(age, 1)} {gram}" for gram in grams)
