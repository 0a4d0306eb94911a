"""What every trainable policy is: `shotpick.selecting.policy.Policy` on tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from shotpick.runtime.arrays import Floats
from shotpick.selecting.features import Features, PlainFeatures
from shotpick.selecting.policy import Candidates, PolicySpec, State, Steps

WEIGHTS = "policy.safetensors"
"""The file in which a bundle keeps the weights that later training can start from."""
NEVER = -4.0
"""The stop logit of a policy that has not learned to stop."""

StateTensors = tuple[Tensor, Tensor, Tensor]
"""`shotpick.selecting.policy.State` as tensors: target, stop, memory."""


class PolicyModule(nn.Module, ABC):
    """A policy in torch, which can be trained and exported."""

    spec: PolicySpec
    dimension: int
    """Of the encoder's vectors."""
    features: Features = PlainFeatures()

    @abstractmethod
    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor: ...

    def affine_stages(self) -> dict[str, int]:
        """Name the methods that export may replace with a linear layer, and their input widths."""
        return {}

    def inheritable(self) -> dict[str, Tensor]:
        """Return the weights that a bundle keeps for `--init-from`, if the method has any."""
        return {}


class TorchPolicy:
    """Lets the loop run a policy that has not been exported, whether it steps or shortlists."""

    def __init__(self, module: PolicyModule) -> None:
        self.spec, self.features = module.spec, module.features
        self._module: Any = module
        self._device = next(module.parameters()).device

    @torch.no_grad()
    def keys(self, inputs: Floats, outputs: Floats, features: Floats) -> Floats:
        keys: Floats = self._module.keys(*self._tensors(inputs, outputs, features)).cpu().numpy()
        return keys

    def start(self, queries: Floats) -> State:
        return State(*self._run(self._module.start, queries))

    def advance(self, memory: Floats, picked: Floats) -> State:
        return State(*self._run(self._module.advance, memory, picked))

    def read(self, queries: Floats) -> tuple[Floats, Floats]:
        targets, memory = self._run(self._module.read, queries)
        return targets, memory

    def steps(self, memory: Floats, candidates: Candidates, least: int, most: int) -> Steps:
        tensors = self._tensors(*candidates)
        return Steps(*self._run(lambda own: self._module.steps(own, tensors, most), memory))

    @torch.no_grad()
    def _run(self, method: Callable[..., tuple[Tensor, ...]], *arrays: Floats) -> list[Any]:
        return [part.cpu().numpy() for part in method(*self._tensors(*arrays))]

    def _tensors(self, *arrays: Any) -> list[Tensor]:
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
