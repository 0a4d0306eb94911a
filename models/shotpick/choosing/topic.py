"""What a conversation is about: its last user turn, or an earlier one that this follows up."""

from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary, ref

import numpy as np

from shotpick.conversations.asking import typed
from shotpick.conversations.turns import Message, text_of
from shotpick.encoders.base import unit_length
from shotpick.pool import Pool
from shotpick.runtime.arrays import Floats, Mask

_TURNS, _TURN_CHARS = 4, 4096
_SAMPLE = 2560
_NEIGHBOURS = 10
_TYPICAL_ROWS = 128
_FOLLOW_UP = 0.7
"""A turn is a follow-up if it fits the pool less than this much as well as its examples do."""
_LAST_TURN_WEIGHT = 0.35
_TYPICAL: WeakKeyDictionary[Pool, float] = WeakKeyDictionary()
_KEPT_SAMPLES = 4  # Each is some megabytes, and every namespace has a pool of its own.


def earlier_questions(turns: Sequence[Message]) -> list[str]:
    """Return the start of each of the latest user turns."""
    asked = [typed(text_of(turn))[:_TURN_CHARS] for turn in turns if turn["role"] == "user"]
    return [text for text in asked if text.strip()][-_TURNS:]


def names_topic(pool: Pool, vectors: Floats) -> Mask:
    """Mark the turns that look like the pool's examples. "And tomorrow?" looks like none."""
    return _fit(vectors @ _sample(ref(pool)).T) >= _FOLLOW_UP * _typical(pool)


def topic_of(pool: Pool, texts: Sequence[str], vectors: Floats) -> tuple[str, Floats]:
    """Return the text and the vector to select by, for user turns whose last names no topic."""
    fits = _fit(vectors @ _sample(ref(pool)).T)
    named = np.flatnonzero(fits >= _FOLLOW_UP * _typical(pool))
    topic = int(named[-1] if len(named) else fits.argmax())
    if topic == len(texts) - 1:
        return texts[-1], vectors[-1]
    mixed = vectors[topic] + _LAST_TURN_WEIGHT * vectors[-1]
    return f"{texts[topic]}\n{texts[-1]}", unit_length(mixed[None])[0]


@lru_cache(_KEPT_SAMPLES)
def _sample(known: ref[Pool]) -> Floats:
    pool = known()
    assert pool is not None
    rows = np.flatnonzero(pool.alive)
    return pool.vectors(rows[:: 1 + len(rows) // _SAMPLE])


def _typical(pool: Pool) -> float:
    """Return how well one of the pool's examples usually fits the others."""
    if pool not in _TYPICAL:
        sample = _sample(ref(pool))
        others = np.sort(sample[:: 1 + len(sample) // _TYPICAL_ROWS] @ sample.T)[:, :-1]
        _TYPICAL[pool] = float(np.median(_fit(others)))
    return _TYPICAL[pool]


def _fit(cosines: Floats) -> Floats:
    """Return how much nearer each text is to its neighbours than to the pool at large."""
    count = min(_NEIGHBOURS, 1 + cosines.shape[1] // 50)
    fits: Floats = np.partition(cosines, -count)[:, -count:].mean(1) - cosines.mean(1)
    return fits
