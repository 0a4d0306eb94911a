"""All of a bundle but its examples. It makes keys from content alone, so that a new example
needs no retraining."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from shotpick.encoders import Encoder, EncoderFiles, open_encoder
from shotpick.encoders.remembering import Remembering
from shotpick.pool import Segment
from shotpick.predicting.calibration import Calibration
from shotpick.prompts.template import InputCheck, Template
from shotpick.prompts.tokens import TokenCounter
from shotpick.runtime.arrays import Floats
from shotpick.runtime.device import Device
from shotpick.schema.examples import Example
from shotpick.selecting.features import answer_of
from shotpick.selecting.graphs import open_policy
from shotpick.selecting.policy import KnnPolicy, Policy, PolicySpec
from shotpick.steps import actions
from shotpick.steps.actions import ActionModel

KnownVectors = Callable[[Example], Floats | None]
"""Looks up the vector of an input that this encoder has embedded already."""


def texts_of(template: Template, examples: Sequence[Example]) -> tuple[list[str], list[str]]:
    """Return the inputs as they are embedded, and the outputs."""
    return [*map(template.embedded_example, examples)], [*map(answer_of, examples)]


@dataclass(frozen=True)
class LoadedModel:
    """The parts that turn examples into rows of a pool."""

    template: Template
    encoder: Encoder
    policy: Policy
    counter: TokenCounter
    known: KnownVectors | None = None
    actions: ActionModel | None = None

    @cached_property
    def descriptions(self) -> Remembering:
        return Remembering(self.encoder)

    @cached_property
    def turns(self) -> Remembering:
        return Remembering(self.encoder)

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
    calibration: Calibration | None = None

    def open(self, device: Device = "cpu", encoder: Encoder | None = None) -> LoadedModel:
        """Load the model onto a device. Pass `encoder` if it is open already."""
        encoder = encoder or open_encoder(self.encoder, device)
        policy = (
            open_policy(self.policy, self.policy_files)
            if self.policy
            else KnnPolicy(encoder.dimension)
        )
        stored, counter = self.policy_files.get(actions.FILE), TokenCounter(self.llm_tokenizer)
        predictor = ActionModel.restored(stored) if stored else None
        return LoadedModel(self.template, encoder, policy, counter, self.known, predictor)
