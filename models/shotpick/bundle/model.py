"""The files of a bundle's model: all of the bundle but its examples."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from shotpick.agents import actions
from shotpick.agents.actions import ActionModel
from shotpick.encoders import Encoder, EncoderFiles, open_encoder
from shotpick.model import KnownVectors, LoadedModel
from shotpick.predicting.calibration import Calibration
from shotpick.prompts.template import Template
from shotpick.prompts.tokens import TokenCounter
from shotpick.runtime.device import Device
from shotpick.selecting.graphs import open_policy
from shotpick.selecting.policy import KnnPolicy, PolicySpec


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
