"""All of a bundle but its examples. It makes keys from content alone, so that a new example
needs no retraining."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shotpick.encoders import Encoder, EncoderFiles, open_encoder
from shotpick.pool import Segment
from shotpick.prompts.template import InputCheck, Template
from shotpick.prompts.tokens import TokenCounter
from shotpick.runtime.arrays import Floats
from shotpick.runtime.device import Device
from shotpick.schema.examples import Example
from shotpick.schema.values import as_number, as_text
from shotpick.selecting.policy import KnnPolicy, OnnxPolicy, Policy, PolicySpec, vocabulary_of

KnownVectors = Callable[[Example], Floats | None]
"""Looks up the vector of an input that this encoder has embedded already."""


def texts_of(template: Template, examples: Sequence[Example]) -> tuple[list[str], list[str]]:
    """The inputs as they are embedded, and the outputs."""
    return [template.embedded_example(e) for e in examples], [as_text(e.output) for e in examples]


def with_features(policy: Policy, vectors: Floats, texts: Sequence[str]) -> Floats:
    """Embedded queries as the policy takes them."""
    vocabulary = vocabulary_of(policy)
    return np.hstack([vectors, vocabulary.of_queries(texts)]) if vocabulary else vectors


def example_features(examples: Sequence[Example]) -> Floats:
    """What embeddings miss: an example's length (log characters), and its output as a number."""
    rows = [
        (math.log1p(len(as_text(e.input)) + len(as_text(e.output))), as_number(e.output) or 0.0)
        for e in examples
    ]
    return np.array(rows, np.float32).reshape(-1, 2)


@dataclass(frozen=True)
class LoadedModel:
    """The parts that turn examples into rows of a pool."""

    template: Template
    encoder: Encoder
    policy: Policy
    counter: TokenCounter
    known: KnownVectors | None = None

    def segment(self, examples: Sequence[Example]) -> Segment:
        check = InputCheck(self.template)
        for example in examples:
            check(example)
        keys = inputs = self._inputs(examples)
        sparse = None
        if vocabulary := vocabulary_of(self.policy):
            sparse = vocabulary.of_examples(*texts_of(self.template, examples))
            keys = self.policy.keys(inputs, inputs, sparse)
        elif not isinstance(self.policy, KnnPolicy):  # kNN has no use for embedded outputs.
            outputs = self.encoder.encode_outputs([as_text(e.output) for e in examples])
            keys = self.policy.keys(inputs, outputs, example_features(examples))
        tokens = self.counter.count([self.template.demonstration(e) for e in examples])
        return Segment.of(examples, keys, tokens, inputs, sparse, self.template.output_group)

    def _inputs(self, examples: Sequence[Example]) -> Floats:
        known = [self.known(example) if self.known else None for example in examples]
        new = [e for e, vector in zip(examples, known, strict=True) if vector is None]
        fresh = iter(self.encoder.encode([self.template.embedded_example(e) for e in new]))
        return np.array([next(fresh) if vector is None else vector for vector in known])


@dataclass(frozen=True)
class Model:
    """All of a bundle but its examples. Without a `policy`, it is nearest neighbours."""

    template: Template
    encoder: EncoderFiles
    policy: PolicySpec | None = None
    policy_files: Mapping[str, bytes] = field(default_factory=dict)
    llm_tokenizer: bytes | None = None
    known: KnownVectors | None = None

    def open(self, device: Device = "cpu", encoder: Encoder | None = None) -> LoadedModel:
        """`encoder` is this model's, if it is open already."""
        encoder = encoder or open_encoder(self.encoder, device)
        policy = (
            OnnxPolicy(self.policy, self.policy_files, device)
            if self.policy
            else KnnPolicy(encoder.dimension)
        )
        return LoadedModel(
            self.template, encoder, policy, TokenCounter(self.llm_tokenizer), self.known
        )
