"""Finding outputs that the rest of the pool would not lead one to expect.

A ridge regression predicts each output from its input, as if that one row had been left out. It
reads the input's words as well as its embedding, since nearest neighbours alone err too often.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from shotpick.encoders.base import unit_length
from shotpick.runtime.arrays import Floats, Ints
from shotpick.selecting.parts import pieces
from shotpick.values import as_number, as_text

_INPUT_BUCKETS, _OUTPUT_BUCKETS = 2048, 256
_RIDGE = 1.0
_ROWS_AT_ONCE, _BLOCK = 1024, 512
_MOST_LABELS, _ROWS_PER_LABEL, _MOST_NUMBERED_LABELS = 1000, 3, 10
_DEVIATIONS = 3  # A residual this many mean deviations above the usual one is half suspect.
_SHARPNESSES = np.geomspace(1, 60, 16).tolist()
_WRONG_SHARES = (0.01, 0.02, 0.03, 0.05, 0.08, 0.12, 0.2)
_SURE = 0.8  # The chance from which another label is suggested.


def odd_outputs(
    vectors: Floats, inputs: Sequence[str], outputs: Sequence[Any]
) -> Iterator[tuple[float, Any]]:
    """Yield each row's suspicion, above a half if it seems wrong, and a likelier label or None."""
    texts, numbers = [*map(as_text, outputs)], [*map(as_number, outputs)]
    labels = dict(zip(texts, outputs, strict=True))
    numeric = None not in numbers and len(labels) > _MOST_NUMBERED_LABELS
    if not numeric and 1 < len(labels) <= min(_MOST_LABELS, len(texts) // _ROWS_PER_LABEL):
        place, values = {text: column for column, text in enumerate(labels)}, list(labels.values())
        given, one_hot = np.array([place[t] for t in texts]), np.eye(len(labels), dtype=np.float32)
        predicted = _left_out(vectors, inputs, lambda part: one_hot[given[part]], np.float16)
        for suspicion, likelier in _odd_labels(predicted, given):
            yield suspicion, None if likelier is None else values[likelier]
        return
    if numeric:
        wanted = np.array(numbers, np.float32)[:, None]
    else:  # What an output copies from its input says nothing about the pool's habits.
        pairs = zip(map(set, map(_words, inputs)), map(_words, texts), strict=True)
        wanted = _bags(
            ([w for w in out if w not in asked] for asked, out in pairs), _OUTPUT_BUCKETS
        )
    residuals = np.linalg.norm(wanted - _left_out(vectors, inputs, wanted.__getitem__), axis=1)
    excess = residuals - np.median(residuals)
    unusual = np.maximum(0, excess) / (abs(excess).mean() + 1e-6)
    yield from ((float(size / (size + _DEVIATIONS)), None) for size in unusual)


def _odd_labels(predicted: Floats, given: Ints) -> Iterator[tuple[float, int | None]]:
    """Yield the chance that each label is wrong, and a better one where that is nearly sure.

    A label is taken to come from a softmax of the predictions, or now and then to be a mistake.
    Both how sharp that softmax is and how common mistakes are get fitted to the pool. So where the
    regression often errs, its disagreement counts for little.
    """
    rows, count = np.arange(len(given)), predicted.shape[1]
    predicted -= predicted.max(1, keepdims=True)
    own, fits = predicted[rows, given].astype(np.float32), []
    parts = np.array_split(predicted, 1 + len(rows) // _ROWS_AT_ONCE)
    for sharpness in _SHARPNESSES:
        best = 1 / np.concatenate(
            [np.exp(sharpness * part.astype(np.float32)).sum(1) for part in parts]
        )
        chance = np.exp(sharpness * own) * best
        for share in _WRONG_SHARES:
            mistaken = share * (1 - chance) / (count - 1)
            seen = (1 - share) * chance + mistaken
            fits.append((np.log(seen).sum(), mistaken / seen, share * best / (count - 1) / seen))
        fits = [max(fits, key=lambda fit: fit[0])]
    _, suspicions, chances = fits[0]
    for row, likeliest in enumerate(predicted.argmax(1).tolist()):
        sure = likeliest != given[row] and chances[row] >= _SURE
        yield float(suspicions[row]), likeliest if sure else None


def _left_out(
    vectors: Floats,
    inputs: Sequence[str],
    wanted: Callable[[slice], Floats],
    precision: type = np.float32,
) -> Floats:
    """Predict each row's `wanted` by a model of all the other rows, in closed form."""
    parts = [slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(inputs), _ROWS_AT_ONCE)]
    centre, mean = vectors.mean(0), np.sum([wanted(p).sum(0) for p in parts], 0) / len(inputs)

    def features(part: slice) -> Floats:
        words = _bags(map(_words, inputs[part]), _INPUT_BUCKETS)
        return np.hstack([vectors[part] - centre, words])

    width = vectors.shape[1] + _INPUT_BUCKETS
    gram, moments = (
        _RIDGE * np.eye(width, dtype=np.float32),
        np.zeros((width, len(mean)), np.float32),
    )
    for part in parts:
        rows = features(part)
        gram += rows.T @ rows
        moments += rows.T @ (wanted(part) - mean)
    inverse = _inverted(gram)
    weights = inverse @ moments
    predicted: Floats = np.empty((len(inputs), len(mean)), precision)
    for part in parts:
        rows, own = features(part), wanted(part)
        leverage = np.vecdot(rows @ inverse, rows)[:, None]
        predicted[part] = own - (own - mean - rows @ weights) / (1 - leverage)
    return predicted


def _inverted(matrix: Floats) -> Floats:
    """Invert a positive definite matrix in place, by blocks. NumPy's way takes far more memory."""
    for start in range(0, len(matrix), _BLOCK):
        own = slice(start, start + _BLOCK)
        pivot, column = np.linalg.inv(matrix[own, own]), matrix[:, own].copy()
        scaled = column @ pivot
        matrix -= scaled @ column.T
        matrix[:, own], matrix[own], matrix[own, own] = scaled, scaled.T, -pivot
    matrix *= -1
    return matrix


def _words(text: str) -> list[str]:
    return pieces(text.casefold())


def _bags(rows: Iterable[list[str]], buckets: int) -> Floats:
    """Hash each row's words, and its pairs of words, into a unit vector."""
    bags = []
    for words in rows:
        bags.append(bag := np.zeros(buckets, np.float32))
        grams = [*words, *map(" ".join, pairwise(["^", *words, "$"]))]
        bag[[zlib.crc32(gram.encode()) % buckets for gram in grams]] = 1
    return unit_length(np.array(bags))
