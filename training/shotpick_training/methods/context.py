"""A policy that reads the query and its picks afresh at every step."""

from abc import abstractmethod

import torch
from torch import Tensor

from shotpick_training.policies.base import PolicyModule, StateTensors


class ContextPolicy(PolicyModule):
    """A policy that decides each step from the query and all its picks so far.

    Memory holds the query, `slots` keys and how many of them are filled.

    The last pick is never read. Past the trained length, the oldest makes room for the newest.
    """

    def __init__(self, dimension: int, shots: int) -> None:
        super().__init__()
        self.dimension, self.slots = dimension, max(1, shots - 1)

    @abstractmethod
    def decide(self, queries: Tensor, held: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the target and the stop, from queries, their picks' keys and their counts."""

    def start(self, queries: Tensor) -> StateTensors:
        return self._step(queries, self._no_keys(queries), 0 * queries[:, :1])

    def advance(self, previous: Tensor, picked: Tensor) -> StateTensors:
        size = self.spec.key_size
        queries, flat, count = previous.split([self.dimension, self.slots * size, 1], 1)
        shifted = torch.cat([flat[:, size:], picked], 1)
        held = torch.where(count >= self.slots, shifted, flat).reshape(-1, self.slots, size)
        place = count.clamp(max=self.slots - 1)
        here = torch.arange(self.slots, device=place.device) == place
        return self._step(queries, torch.where(here[..., None], picked[:, None], held), place + 1)

    def _no_keys(self, queries: Tensor) -> Tensor:
        return 0 * queries[:, None].repeat(1, self.slots, self.spec.key_size // self.dimension)

    def _step(self, queries: Tensor, held: Tensor, count: Tensor) -> StateTensors:
        target, stop = self.decide(queries, held, count)
        return target, stop, torch.cat([queries, held.flatten(1), count], 1)
