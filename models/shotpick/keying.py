"""From examples to keys. A key comes from content alone, so new examples need no retraining."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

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
    known: Mapping[int, Floats] = field(default_factory=dict)
    """Inputs that this encoder has embedded already, by their `question_print`."""

    def segment(self, examples: Sequence[Example]) -> Segment:
        check = InputCheck(self.template)
        for example in examples:
            check(example)
        keys = inputs = self._inputs(examples)
        if not isinstance(self.policy, KnnPolicy):  # kNN has no use for embedded outputs.
            outputs = self.encoder.encode_outputs([as_text(e.output) for e in examples])
            keys = self.policy.keys(inputs, outputs, example_features(examples))
        tokens = self.counter.count([self.template.demonstration(e) for e in examples])
        return Segment.of(examples, keys, tokens, inputs)

    def _inputs(self, examples: Sequence[Example]) -> Floats:
        known = [self.known.get(e.question_print) if self.known else None for e in examples]
        new = [e for e, vector in zip(examples, known, strict=True) if vector is None]
        fresh = iter(self.encoder.encode([self.template.embedded(e.input, e.image) for e in new]))
        return np.array([next(fresh) if vector is None else vector for vector in known])
