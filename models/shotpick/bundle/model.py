"""All of a bundle but its examples. It makes keys from content alone, so that a new example
needs no retraining."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from shotpick.encoders import Encoder, EncoderFiles, open_encoder
from shotpick.pool import Segment
from shotpick.prompts.template import InputCheck, Template
from shotpick.prompts.tokens import TokenCounter
from shotpick.runtime.arrays import Floats
from shotpick.runtime.device import Device
from shotpick.schema.examples import Example
from shotpick.schema.values import as_text
from shotpick.selecting.policy import KnnPolicy, OnnxPolicy, Policy, PolicySpec
from shotpick.steps import actions
from shotpick.steps.actions import ActionModel
from shotpick.steps.toolbox import Descriptions

KnownVectors = Callable[[Example], Floats | None]
"""Looks up the vector of an input that this encoder has embedded already."""


def texts_of(template: Template, examples: Sequence[Example]) -> tuple[list[str], list[str]]:
    """Return the inputs as they are embedded, and the outputs."""
    return [template.embedded_example(e) for e in examples], [as_text(e.output) for e in examples]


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
    def descriptions(self) -> Descriptions:
        return Descriptions(self.encoder)

    def segment(self, examples: Sequence[Example]) -> Segment:
        check = InputCheck(self.template)
        for example in examples:
            check(example)
        keys = inputs = self._inputs(examples)
        features, sparse = self.policy.features, None
        if not isinstance(self.policy, KnnPolicy):  # kNN has no use for anything else.
            texts, outputs = texts_of(self.template, examples)
            described = features.of_examples(examples, texts)
            sparse = described if features.stored else None
            embedded = inputs if features.stored else self.encoder.encode_outputs(outputs)
            keys = self.policy.keys(inputs, embedded, described)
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
        """Load the model onto a device. Pass `encoder` if it is open already."""
        encoder = encoder or open_encoder(self.encoder, device)
        policy = (
            OnnxPolicy(self.policy, self.policy_files, device)
            if self.policy
            else KnnPolicy(encoder.dimension)
        )
        stored, counter = self.policy_files.get(actions.FILE), TokenCounter(self.llm_tokenizer)
        predictor = ActionModel.restored(stored) if stored else None
        return LoadedModel(self.template, encoder, policy, counter, self.known, predictor)
