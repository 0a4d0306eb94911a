"""What a policy is told about queries and examples, besides their embeddings."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from shotpick.runtime.arrays import Floats
from shotpick.schema.contexts import masked_answer
from shotpick.schema.examples import Example
from shotpick.selecting.parts import QUERY_WIDTH, WIDTH, Vocabulary
from shotpick.selecting.words import MAX_CUES, cues
from shotpick.values import as_number, as_text


class Features(Protocol):
    """Computes what a policy is told beside the embeddings. Each policy has its own."""

    width: int
    """The columns that `of_examples` gives."""
    stored: bool
    """Whether a pool keeps them beside the keys, for the policy to score candidates by.

    Such a policy reads outputs through them, so outputs are not embedded.
    """

    def of_examples(self, examples: Sequence[Example], inputs: Sequence[str]) -> Floats:
        """Describe examples, given the texts that their inputs are embedded as."""

    def of_queries(self, vectors: Floats, texts: Sequence[str]) -> Floats:
        """Make what the policy's `start` takes, from embedded queries and their texts."""

    def as_queries(self, vectors: Floats, features: Floats) -> Floats:
        """Do as `of_queries` does, for examples whose features are known."""

    def files(self) -> dict[str, bytes]:
        """Give what a bundle must hold to make these features again."""


class PlainFeatures:
    """What embeddings miss: an example's length, and its output as a number."""

    width, stored = 2, False

    def of_examples(self, examples: Sequence[Example], inputs: Sequence[str] = ()) -> Floats:
        rows = [
            (math.log1p(len(as_text(e.input)) + len(as_text(e.output))), as_number(e.output) or 0.0)
            for e in examples
        ]
        return np.array(rows, np.float32).reshape(-1, self.width)

    def of_queries(self, vectors: Floats, texts: Sequence[str]) -> Floats:
        return vectors

    def as_queries(self, vectors: Floats, features: Floats) -> Floats:
        return vectors

    def files(self) -> dict[str, bytes]:
        return {}


class WordFeatures:
    """The plain features, and then the numbers of the input's `cues` that training has met."""

    FILE = "cues.json"
    width, stored = PlainFeatures.width + MAX_CUES, False

    def __init__(self, known: Sequence[int]) -> None:
        self._numbers = {cue: number for number, cue in enumerate(known, 1)}

    def of_examples(self, examples: Sequence[Example], inputs: Sequence[str]) -> Floats:
        return self.of_queries(PlainFeatures().of_examples(examples), inputs)

    def of_queries(self, vectors: Floats, texts: Sequence[str]) -> Floats:
        start = vectors.shape[1]
        table = np.zeros((len(texts), start + MAX_CUES), np.float32)
        table[:, :start] = vectors
        for row, text in enumerate(texts):
            numbers = [*filter(None, map(self._numbers.get, cues(text)))][:MAX_CUES]
            table[row, start : start + len(numbers)] = numbers
        return table

    def as_queries(self, vectors: Floats, features: Floats) -> Floats:
        return np.hstack([vectors, features[:, -MAX_CUES:]])

    def files(self) -> dict[str, bytes]:
        return {self.FILE: json.dumps([*self._numbers]).encode()}


class PartFeatures:
    """The parts of an output, and the phrases and words of an input, by their numbers."""

    width, stored = WIDTH, True

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def of_examples(self, examples: Sequence[Example], inputs: Sequence[str]) -> Floats:
        return self._vocabulary.of_examples(inputs, [*map(answer_of, examples)])

    def of_queries(self, vectors: Floats, texts: Sequence[str]) -> Floats:
        return np.concatenate([vectors, self._vocabulary.of_queries(texts)], 1)

    def as_queries(self, vectors: Floats, features: Floats) -> Floats:
        return np.hstack([vectors, features[:, -QUERY_WIDTH:]])

    def files(self) -> dict[str, bytes]:
        return {Vocabulary.FILE: self._vocabulary.to_bytes()}


def answer_of(example: Example) -> str:
    """Write an output as a policy reads it: without the names that its context gave."""
    text = as_text(example.output)
    return masked_answer(text, example.context) if example.context else text


def features_in(files: Mapping[str, bytes]) -> Features:
    """Open the features of the policy with these files."""
    if Vocabulary.FILE in files:
        return PartFeatures(Vocabulary.from_bytes(files[Vocabulary.FILE]))
    if WordFeatures.FILE in files:
        return WordFeatures(json.loads(files[WordFeatures.FILE]))
    return PlainFeatures()
