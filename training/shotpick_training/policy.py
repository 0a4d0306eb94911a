"""What every trainable policy is: `shotpick.selecting.policy.Policy` on tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from shotpick.runtime.arrays import Floats
from shotpick.selecting.features import Features, PlainFeatures
from shotpick.selecting.policy import PolicySpec, State

WEIGHTS = "policy.safetensors"
"""The file in which a bundle keeps the weights that later training can start from."""
NEVER = -4.0
"""The stop logit of a policy that has not learned to stop."""

StateTensors = tuple[Tensor, Tensor, Tensor]
"""`shotpick.selecting.policy.State` as tensors: target, stop, memory."""


class PolicyModule(nn.Module, ABC):
    spec: PolicySpec
    dimension: int
    """Of the encoder's vectors."""
    features: Features = PlainFeatures()
    """If they are stored, it is a `ScoringPolicy`, and has `score(memory, candidates)` too."""

    unrolled_shots: int = 0
    """Above zero, export unrolls so many steps. It needs picks that are the nearest keys by L2."""

    @abstractmethod
    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor: ...

    @abstractmethod
    def start(self, queries: Tensor) -> StateTensors: ...

    @abstractmethod
    def advance(self, previous: Tensor, picked: Tensor) -> StateTensors: ...

    def affine_stages(self) -> dict[str, int]:
        """Methods that export may replace with one linear layer, and the width of their input."""
        return {}

    def inheritable(self) -> dict[str, Tensor]:
        """Return the weights that a bundle keeps for `--init-from`, if the method can start from
        them.
        """
        return {}


class TorchPolicy:
    """Lets the loop run a policy that has not been exported."""

    def __init__(self, module: PolicyModule) -> None:
        self.spec, self.features = module.spec, module.features
        self._module = module
        self._device = next(module.parameters()).device

    @torch.no_grad()
    def keys(self, inputs: Floats, outputs: Floats, features: Floats) -> Floats:
        return self._module.keys(*self._tensors(inputs, outputs, features)).cpu().numpy()

    def start(self, queries: Floats) -> State:
        return self._step(self._module.start, queries)

    def advance(self, memory: Floats, picked: Floats) -> State:
        return self._step(self._module.advance, memory, picked)

    @torch.no_grad()
    def score(self, memory: Floats, candidates: Floats) -> Floats:
        scoring: Any = self._module
        scores: Floats = (
            scoring.score(*self._tensors(memory[None], candidates[None]))[0].cpu().numpy()
        )
        return scores

    @torch.no_grad()
    def _step(self, method: Callable[..., StateTensors], *arrays: Floats) -> State:
        return State(*(part.cpu().numpy() for part in method(*self._tensors(*arrays))))

    def _tensors(self, *arrays: Floats) -> list[Tensor]:
        return [torch.from_numpy(array).to(self._device) for array in arrays]


def zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def principal_axes(centred: Tensor, count: int) -> Tensor:
    """Find the `count` directions in which rows vary most, padded with zeros if there are fewer."""
    _, vectors = torch.linalg.eigh((centred.T @ centred).double())
    axes = vectors.flip(1).T[:count].float()
    return nn.functional.pad(axes, (0, 0, 0, count - len(axes)))
