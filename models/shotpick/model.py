"""A bundle's model once it is loaded. It keys an example by its content, with no retraining."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shotpick.agents.actions import ActionModel
from shotpick.agents.episodes import EpisodeMaker
from shotpick.encoders import Encoder
from shotpick.encoders.remembering import Remembering
from shotpick.pool import Segment
from shotpick.prompts.checks import InputCheck
from shotpick.prompts.embedding import embedded_example
from shotpick.prompts.template import Template
from shotpick.prompts.tokens import TokenCounter
from shotpick.runtime.arrays import Floats
from shotpick.schema.examples import Example
from shotpick.selecting.features import answer_of
from shotpick.selecting.policy import KnnPolicy, Policy

KnownVectors = Callable[[Example], Floats | None]
"""Looks up the vector of an input that this encoder has embedded already."""


def texts_of(template: Template, examples: Sequence[Example]) -> tuple[list[str], list[str]]:
    """Return the inputs as they are embedded, and the outputs."""
    return [embedded_example(template, one) for one in examples], [*map(answer_of, examples)]


@dataclass(frozen=True)
class LoadedModel:
    """A bundle's template, encoder and policy, ready to run."""

    template: Template
    encoder: Encoder
    policy: Policy
    counter: TokenCounter
    known: KnownVectors | None = None
    actions: ActionModel | None = None
    baseline: bool = False
    """It stands for plain nearest neighbours, so an agent's episodes are the nearest ones too."""

    @cached_property
    def descriptions(self) -> Remembering:
        return Remembering(self.encoder)

    @cached_property
    def turns(self) -> Remembering:
        return Remembering(self.encoder)

    @cached_property
    def episodes(self) -> EpisodeMaker:
        return EpisodeMaker(self.template, self.counter)

    def as_knn(self, encoder: Encoder | None = None) -> "LoadedModel":
        """Return plain nearest neighbours with this template, on its own or another encoder."""
        encoder = encoder or self.encoder
        policy = KnnPolicy(encoder.dimension)
        return replace(self, encoder=encoder, policy=policy, actions=None, baseline=True)

    def segment(self, examples: Sequence[Example]) -> Segment:
        check = InputCheck(self.template)
        for example in examples:
            check(example)
        keys, inputs, sparse = self.keyed(examples)
        tokens = self.counter.count([self.template.demonstration(e) for e in examples])
        return Segment.of(examples, keys, tokens, inputs, sparse, self.template.output_group)

    def rekeyed(self, base: Segment) -> Segment:
        """Embed a pool again, for an encoder that is not the one that made its keys."""
        starts, size = range(0, len(base.keys), self.encoder.chunk), self.encoder.chunk
        parts = [self.keyed(base.examples[start : start + size])[:2] for start in starts]
        keys, vectors = map(np.concatenate, zip(*parts, strict=True))
        return replace(base, keys=keys, vectors=keys if base.vectors is base.keys else vectors)

    def keyed(self, examples: Sequence[Example]) -> tuple[Floats, Floats, Floats | None]:
        """Return the examples' keys, their embedded inputs, and any features that a pool stores."""
        inputs, features = self.inputs(examples), self.policy.features
        if isinstance(self.policy, KnnPolicy):
            return inputs, inputs, None
        texts, outputs = texts_of(self.template, examples)
        described = features.of_examples(examples, texts)
        embedded = inputs if features.stored else self.encoder.encode_outputs(outputs)
        keys = self.policy.keys(inputs, embedded, described)
        return keys, inputs, described if features.stored else None

    def inputs(self, examples: Sequence[Example]) -> Floats:
        """Embed the examples' inputs, unless they are known."""
        known = [self.known(example) if self.known else None for example in examples]
        new = [e for e, vector in zip(examples, known, strict=True) if vector is None]
        fresh = iter(self.encoder.encode([embedded_example(self.template, e) for e in new]))
        return np.array([next(fresh) if vector is None else vector for vector in known])
