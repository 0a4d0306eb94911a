"""What a conversation is about: its last user turn, or an earlier one that this follows up."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from shotpick.encoders.base import unit_length
from shotpick.pool import Pool
from shotpick.runtime.arrays import Floats, Ints
from shotpick.schema.conversation import Message, text_of

_TURNS, _TURN_CHARS = 4, 4096
_SAMPLE = 2560
_NEIGHBOURS = 10
_TYPICAL_ROWS = 128
_FOLLOW_UP = 0.7
"""A turn is a follow-up if it fits the pool less than this much as well as its examples do."""
_LAST_TURN_WEIGHT = 0.35
_SAMPLES: WeakKeyDictionary[Pool, tuple[Ints, float]] = WeakKeyDictionary()


def earlier_questions(turns: Sequence[Message]) -> list[str]:
    """Return the start of each of the latest user turns."""
    asked = [text_of(turn)[:_TURN_CHARS] for turn in turns if turn["role"] == "user"]
    return [text for text in asked if text.strip()][-_TURNS:]


def topic_of(pool: Pool, texts: Sequence[str], vectors: Floats) -> tuple[str, Floats]:
    """Return the text and the vector to select by, for a conversation's user turns in order.

    A turn that names a topic looks like the pool's examples. "And tomorrow?" looks like none.
    """
    if len(pool) < 2:
        return texts[-1], vectors[-1]
    if pool not in _SAMPLES:
        _SAMPLES[pool] = _sample(pool)
    rows, typical = _SAMPLES[pool]
    fits = _fit(vectors @ pool.vectors(rows).T)
    named = np.flatnonzero(fits >= _FOLLOW_UP * typical)
    topic = int(named[-1] if len(named) else fits.argmax())
    if topic == len(texts) - 1:
        return texts[-1], vectors[-1]
    mixed = vectors[topic] + _LAST_TURN_WEIGHT * vectors[-1]
    return f"{texts[topic]}\n{texts[-1]}", unit_length(mixed[None])[0]


def _sample(pool: Pool) -> tuple[Ints, float]:
    """Return some of the pool's rows, and how well one of them usually fits the others."""
    rows = np.flatnonzero(pool.alive)
    sample = pool.vectors(rows := rows[:: 1 + len(rows) // _SAMPLE].copy())
    others = np.sort(sample[:: 1 + len(sample) // _TYPICAL_ROWS] @ sample.T)[:, :-1]
    return rows, float(np.median(_fit(others)))


def _fit(cosines: Floats) -> Floats:
    """Return how much nearer each text is to its neighbours than to the pool at large."""
    count = min(_NEIGHBOURS, 1 + cosines.shape[1] // 50)
    fits: Floats = np.sort(cosines)[:, -count:].mean(1) - cosines.mean(1)
    return fits
