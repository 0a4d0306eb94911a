"""From examples to keys. A key comes from content alone, so new examples need no retraining."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shotpick.arrays import Floats
from shotpick.encoders import Encoder
from shotpick.examples import Example
from shotpick.policy import KnnPolicy, Policy
from shotpick.pool import Segment
from shotpick.template import InputCheck, Template
from shotpick.tokens import TokenCounter
from shotpick.values import as_text


def as_number(value: object) -> float | None:
    """The finite number that a value is or spells, if any."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if abs(number) < 1e30 else None


def example_features(examples: Sequence[Example]) -> Floats:
    """What embeddings miss: an example's length (log characters), and its output as a number."""
    rows = [
        (math.log1p(len(as_text(e.input)) + len(as_text(e.output))), as_number(e.output) or 0.0)
        for e in examples
    ]
    return np.array(rows, np.float32).reshape(-1, 2)


@dataclass(frozen=True)
class Keyer:
    """The parts that turn examples into rows of a pool."""

    template: Template
    encoder: Encoder
    policy: Policy
    counter: TokenCounter

    def segment(self, examples: Sequence[Example]) -> Segment:
        check = InputCheck(self.template)
        for example in examples:
            check(example)
        inputs = self.encoder.encode([self.template.embedded(e.input) for e in examples])
        keys = inputs
        if not isinstance(self.policy, KnnPolicy):  # kNN has no use for embedded outputs.
            outputs = self.encoder.encode([as_text(e.output) for e in examples])
            keys = self.policy.keys(inputs, outputs, example_features(examples))
        tokens = self.counter.count([self.template.demonstration(e) for e in examples])
        return Segment.of(examples, keys, tokens, inputs)
