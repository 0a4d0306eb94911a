"""LSD's policy: a query-centric transformer decoder with dueling heads (section C.1)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from shotpick.selecting.policy import PolicySpec
from shotpick_training.methods.context import ContextPolicy
from shotpick_training.methods.module import StateTensors

CANDIDATES = 200

_LAYERS, _HEADS, _DROPOUT = 2, 4, 0.1
_NEVER = -1e4


class LsdPolicy(ContextPolicy):
    """A key is the embedded input alone, and there is no EOS."""

    def __init__(self, dimension: int, shots: int) -> None:
        super().__init__(dimension, shots)
        self.spec = PolicySpec(
            "lsd", (dimension,), "inner_product", anchor=True, candidates=CANDIDATES
        )
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                dimension,
                math.gcd(dimension, _HEADS),
                4 * dimension,
                _DROPOUT,
                "gelu",
                batch_first=True,
                norm_first=True,
            )
            for _ in range(_LAYERS)
        )
        self.places = nn.Parameter(0.02 * torch.randn(self.slots, dimension))
        self.value = nn.Linear(dimension, 1)
        self.advantage = nn.Linear(dimension, dimension)

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        return inputs.clone()

    def forward(self, queries: Tensor, held: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        """V(s), and the unit vector whose inner product with a key is A(s, a)."""
        scale = math.sqrt(self.dimension)  # The layers expect numbers near 1, not a norm of 1.
        empty = torch.arange(self.slots, device=count.device) >= count
        x, memory = scale * queries[:, None], scale * (held + self.places)
        for layer in self.layers:
            x = layer(x, memory, memory_key_padding_mask=empty)
        return self.value(x[:, 0])[:, 0], normalize(self.advantage(x[:, 0]))

    def start(self, queries: Tensor) -> StateTensors:
        """The loop picks the anchor itself, so there is nothing to decide yet."""
        nothing = 0 * queries.repeat(1, self.slots + 1)[:, : self.slots * self.dimension + 1]
        return queries.clone(), nothing[:, 0] + _NEVER, torch.cat([queries, nothing], 1)

    def decide(self, queries: Tensor, held: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        return self(queries, held, count)[1], 0 * count[:, 0] + _NEVER
