"""LSD's policy: a query-centric transformer decoder with dueling heads (section C.1)."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from shotpick.selecting.policy import PolicySpec
from shotpick_training.methods.context import ContextPolicy
from shotpick_training.policies.base import StateTensors, principal_axes, zeroed

CANDIDATES = 200

_LAYERS, _HEADS, _DROPOUT = 2, 4, 0.1
_NEVER = -1e4
_RANGE = 5.0
"""Of the advantages, once they are scaled. A pick's return seldom varies more."""
_AXES, _LEAST_VARIANCE = 64, 0.003
_INPUT_GAIN = 0.1
"""How readily the head asks for other inputs, beside other outputs, which generalise better."""


def _spread(vectors: Tensor) -> float:
    return max(1e-3, float((vectors - vectors.mean(0)).norm(dim=1).mean()))


class LsdPolicy(ContextPolicy):
    """LSD as in its paper: a key is the embedded input alone, and it never stops early."""

    def __init__(self, dimension: int, shots: int, width: int | None = None) -> None:
        """Build the policy. Without a `width`, the decoder is as wide as the vectors."""
        super().__init__(dimension, shots)
        self._width = width = width or dimension
        self.spec = PolicySpec(
            "lsd", (dimension,), "inner_product", anchor=True, candidates=CANDIDATES
        )
        heads = math.gcd(width, _HEADS)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                width, heads, 4 * width, _DROPOUT, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(_LAYERS)
        )
        self.places = nn.Parameter(0.02 * torch.randn(self.slots, width))
        self.value = nn.Linear(width, 1)
        self.advantage = nn.Linear(width, dimension)

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        return inputs.clone()

    def forward(self, queries: Tensor, held: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        """Compute V(s), and the vector whose inner product with a key is A(s, a)."""
        x = self._decode(queries, held, count)
        return self.value(x)[:, 0], normalize(self.advantage(x))

    def _decode(self, queries: Tensor, held: Tensor, count: Tensor) -> Tensor:
        scale = math.sqrt(self._width)  # The layers expect numbers near 1, not a norm of 1.
        empty = torch.arange(self.slots, device=count.device) >= count
        x, memory = scale * queries[:, None], scale * (held + self.places)
        for layer in self.layers:
            x = layer(x, memory, memory_key_padding_mask=empty)
        return x[:, 0]

    def advantage_scale(self, keys: Tensor) -> float:
        """Return the factor at which advantages over these keys can span the range of returns."""
        return _RANGE / _spread(keys)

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


class Whitening(nn.Module):
    """Writes vectors along a sample's main axes, each scaled so that they vary alike.

    Pictures of one kind share nearly all of their vectors, and what tells them apart is faint.
    """

    centre: Tensor
    axes: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", sample.mean(0))
        axes = principal_axes(centred := sample - self.centre, _AXES).T
        variances = (centred @ axes).square().mean(0) + _LEAST_VARIANCE * _spread(sample) ** 2
        axes = axes / variances.sqrt()
        self.register_buffer("axes", axes / _spread(centred @ axes))

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) @ self.axes


class NearestLsdPolicy(LsdPolicy):
    """LSD that begins as kNN: its head's output, zero at first, is added to the query.

    A key holds the output too, so that the head can ask for more of an answer, or for another.
    """

    def __init__(self, inputs: Tensor, outputs: Tensor, shots: int) -> None:
        """Build the policy around the pool's vectors."""
        super().__init__(dimension := inputs.shape[1], shots, _AXES)
        self.spec = replace(self.spec, key_shape=(2, dimension))
        self.advantage = zeroed(nn.Linear(_AXES, 2 * _AXES))
        self._spread = _spread(inputs)
        self.inputs, self.outputs = Whitening(inputs), Whitening(self._spread * outputs)
        self.answer = nn.Linear(_AXES, _AXES)

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        return torch.cat([inputs, self._spread * outputs], 1)

    def advantage_scale(self, keys: Tensor) -> float:
        return 1 / self._spread**2  # Inner products with the query differ by about this square.

    def forward(self, queries: Tensor, held: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        inputs, outputs = held.chunk(2, 2)
        read = self.inputs(inputs) + self.answer(self.outputs(outputs))
        x = self._decode(self.inputs(queries), read, count)
        of_input, of_output = self.advantage(x).chunk(2, 1)
        shift = torch.cat(
            [_INPUT_GAIN * of_input @ self.inputs.axes.T, of_output @ self.outputs.axes.T], 1
        )
        return self.value(x)[:, 0], self.as_key(queries) + self._spread**2 * shift
