"""Outputs that the rest of the pool would not lead one to expect.

A ridge regression predicts each output from its input, as if that one row had been left out. It
reads the input's words as well as its embedding, since nearest neighbours alone err too often.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from shotpick.encoders.base import unit_length
from shotpick.runtime.arrays import Floats
from shotpick.schema.values import as_number, as_text
from shotpick.selecting.parts import pieces

_INPUT_BUCKETS, _OUTPUT_BUCKETS = 2048, 256
_RIDGE = 1.0
_ROWS_AT_ONCE = 2048
_MOST_LABELS, _ROWS_PER_LABEL, _MOST_NUMBERED_LABELS = 1000, 3, 10
_DEVIATIONS = (
    3  # A residual this many mean deviations above the usual one gives a suspicion of a half.
)


def odd_outputs(
    vectors: Floats, inputs: Sequence[str], outputs: Sequence[Any]
) -> Iterator[tuple[float, Any]]:
    """For each row: a suspicion, above a half if it seems wrong; and a likelier label, if any."""
    texts, numbers = [*map(as_text, outputs)], [*map(as_number, outputs)]
    labels = dict(zip(texts, outputs, strict=True))
    numeric = None not in numbers and len(labels) > _MOST_NUMBERED_LABELS
    if not numeric and 1 < len(labels) <= min(_MOST_LABELS, len(texts) // _ROWS_PER_LABEL):
        place = {text: column for column, text in enumerate(labels)}
        given = np.eye(len(labels), dtype=np.bool_)[[place[text] for text in texts]]
        predicted = _left_out(vectors, inputs, given.astype(np.float32))
        rivals, values = np.where(given, -np.inf, predicted), list(labels.values())
        for lead, best in zip(rivals.max(1) - predicted[given], rivals.argmax(1), strict=True):
            yield (1 + float(np.tanh(lead))) / 2, values[best] if lead > 0 else None
        return
    if numeric:
        wanted = np.array(numbers, np.float32)[:, None]
    else:  # What an output copies from its input says nothing about the pool's habits.
        pairs = zip(map(_words, inputs), map(_words, texts), strict=True)
        wanted = _bags(
            ([w for w in out if w not in {*asked}] for asked, out in pairs), _OUTPUT_BUCKETS
        )
    residuals = np.linalg.norm(wanted - _left_out(vectors, inputs, wanted), axis=1)
    excess = residuals - np.median(residuals)
    unusual = np.maximum(0, excess) / (abs(excess).mean() + 1e-6)
    yield from ((float(size / (size + _DEVIATIONS)), None) for size in unusual)


def _left_out(vectors: Floats, inputs: Sequence[str], wanted: Floats) -> Floats:
    """Each row's prediction by a model of all the others, in closed form."""
    centre, mean = vectors.mean(0), wanted.mean(0)
    parts = [slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(inputs), _ROWS_AT_ONCE)]

    def features(part: slice) -> Floats:
        words = _bags(map(_words, inputs[part]), _INPUT_BUCKETS)
        return np.hstack([vectors[part] - centre, words])

    width = vectors.shape[1] + _INPUT_BUCKETS
    gram, moments = _RIDGE * np.eye(width, dtype=np.float32), np.zeros((width, len(mean)))
    for part in parts:
        rows = features(part)
        gram += rows.T @ rows
        moments += rows.T @ (wanted[part] - mean)
    inverse = np.linalg.inv(gram)
    weights, predicted = inverse @ moments.astype(np.float32), np.empty_like(wanted)
    for part in parts:
        rows = features(part)
        leverage = np.vecdot(rows @ inverse, rows)[:, None]
        predicted[part] = wanted[part] - (wanted[part] - mean - rows @ weights) / (1 - leverage)
    return predicted


def _words(text: str) -> list[str]:
    return pieces(text.casefold())


def _bags(rows: Iterable[list[str]], buckets: int) -> Floats:
    """Hashed words and pairs of words."""
    bags = []
    for words in rows:
        bags.append(bag := np.zeros(buckets, np.float32))
        grams = [*words, *map(" ".join, pairwise(["^", *words, "$"]))]
        bag[[zlib.crc32(gram.encode()) % buckets for gram in grams]] = 1
    return unit_length(np.array(bags))
