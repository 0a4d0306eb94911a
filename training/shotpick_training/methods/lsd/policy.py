"""LSD's policy: a query-centric transformer decoder with dueling heads (section C.1)."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from shotpick.selecting.policy import PolicySpec
from shotpick_training.methods.context import ContextPolicy
from shotpick_training.policy import StateTensors, zeroed

CANDIDATES = 200

_LAYERS, _HEADS, _DROPOUT = 2, 4, 0.1
_NEVER = -1e4
_GAIN = 5.0
"""Of the head that starts at zero. On planted tasks, 1 hardly learned, and 20 forgot the query."""


class LsdPolicy(ContextPolicy):
    """As in the paper: a key is the embedded input alone, and there is no EOS."""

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
        x = self._decode(queries, held, count)
        return self.value(x)[:, 0], normalize(self.advantage(x))

    def _decode(self, queries: Tensor, held: Tensor, count: Tensor) -> Tensor:
        scale = math.sqrt(self.dimension)  # The layers expect numbers near 1, not a norm of 1.
        empty = torch.arange(self.slots, device=count.device) >= count
        x, memory = scale * queries[:, None], scale * (held + self.places)
        for layer in self.layers:
            x = layer(x, memory, memory_key_padding_mask=empty)
        return x[:, 0]

    def as_key(self, queries: Tensor) -> Tensor:
        """Return the direction in which the best keys are the queries' nearest neighbours."""
        return pad(queries, (0, self.spec.key_size - self.dimension))

    def start(self, queries: Tensor) -> StateTensors:
        """Start selecting. The loop picks the anchor itself, so there is nothing to decide yet."""
        count = 0 * queries[:, :1]
        memory = torch.cat([queries, self._no_keys(queries).flatten(1), count], 1)
        return self.as_key(queries), count[:, 0] + _NEVER, memory

    def decide(self, queries: Tensor, held: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        return self(queries, held, count)[1], 0 * count[:, 0] + _NEVER


class NearestLsdPolicy(LsdPolicy):
    """It begins as kNN: the head's output, zero at first, is added to the query.

    A key holds the output too, so that the head can ask for more of an answer, or for another.
    """

    centre: Tensor

    def __init__(self, inputs: Tensor, shots: int) -> None:
        """Build the policy. `inputs` are the pool's vectors."""
        super().__init__(dimension := inputs.shape[1], shots)
        self.spec = replace(self.spec, key_shape=(2, dimension), order="reversed")
        self.advantage = zeroed(nn.Linear(dimension, 2 * dimension))
        # Pictures of one kind share nearly all of their vectors. The decoder reads what is left.
        self.register_buffer("centre", inputs.mean(0))
        self._spread = max(1e-3, float((inputs - self.centre).norm(dim=1).mean()))

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        return torch.cat([inputs, self._spread * outputs], 1)

    def forward(self, queries: Tensor, held: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        inputs, outputs = held.chunk(2, 2)
        parts = (queries - self.centre, inputs - self.centre + outputs)
        x = self._decode(parts[0] / self._spread, parts[1] / self._spread, count)
        # One step of Adam can move the head's output in proportion to its width.
        shift = _GAIN * self._spread * self.advantage(x) / self.dimension
        return self.value(x)[:, 0], normalize(self.as_key(queries) + shift)
