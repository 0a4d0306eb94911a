"""The aim: a small network that makes keys, and points from a query at the key it expects."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding_bag, normalize, pad

from shotpick.selecting.features import Features, PlainFeatures, WordFeatures
from shotpick.selecting.words import MAX_CUES
from shotpick_training.policies.base import principal_axes, zeroed

ROW, DEEP = 64, 256
GAMMA = 10.0
"""Eq. 4's inverse temperature."""

_SMALL = 0.2  # Scales the terms that should start out weak and learn slowly.
_LENGTH_WEIGHT = 0.05
_WORD_WEIGHT, _WORD_DROPOUT = 0.1, 0.4


def logits(targets: Tensor, keys: Tensor) -> Tensor:
    """Score keys (..., n, d) by their closeness to targets (..., m, d): AutoSelect's Eq. 4."""
    closeness = 2 * targets @ keys.transpose(-1, -2) - keys.square().sum(-1)[..., None, :]
    return GAMMA * closeness


class Aim(nn.Module):
    """A network that makes examples' keys, and points from a query at the key that it expects."""

    centre: Tensor
    feature_mean: Tensor
    feature_scale: Tensor
    output_weight: Tensor
    cues: Tensor
    """The hashes of the words that it reads. Row 0 of `words` is padding."""

    def __init__(self, dimension: int, cues: Sequence[int] = ()) -> None:
        super().__init__()
        self.register_buffer("cues", torch.tensor(cues, dtype=torch.long))
        self.words = nn.Parameter(torch.zeros(1 + len(cues), ROW - 1))
        self.input_key = nn.Linear(dimension, ROW, bias=False)
        self.output_key = nn.Linear(dimension, ROW - 1)
        self.number_key = nn.Linear(1, ROW - 1, bias=False)
        self.input_shift = zeroed(nn.Linear(dimension, ROW))
        self.output_linear = zeroed(nn.Linear(dimension, ROW - 1))
        self.output_deep = nn.Sequential(
            nn.Linear(dimension, DEEP),
            nn.ReLU(),
            nn.Dropout(0.3),
            zeroed(nn.Linear(DEEP, ROW - 1)),
        )
        self.dropout = nn.Dropout(0.2)
        self.register_buffer("centre", torch.zeros(dimension))
        self.register_buffer("feature_mean", torch.zeros(2))
        self.register_buffer("feature_scale", torch.ones(2))
        self.register_buffer("output_weight", torch.ones(1))

    @property
    def features(self) -> Features:
        """What it must be told of a query, beside its vector."""
        return WordFeatures(self.cues.tolist()) if len(self.cues) else PlainFeatures()

    @torch.no_grad()
    def start_as_knn(self, inputs: Tensor, outputs: Tensor) -> None:
        """Project on the principal axes, so that the nearest key is near the nearest neighbour."""
        self.centre.copy_(inputs.mean(0))
        self.input_key.weight.copy_(principal_axes(inputs - self.centre, ROW))
        distinct = outputs.unique(dim=0)
        axes = principal_axes(distinct - distinct.mean(0), ROW - 1)
        self.output_key.weight.copy_(axes)
        self.output_key.bias.copy_(-axes @ distinct.mean(0) + 1e-3)

    @torch.no_grad()
    def scale_features(self, features: Tensor, *, numeric: bool) -> None:
        self.feature_mean.copy_(features.mean(0))
        self.feature_scale.copy_(1 / features.std(0).clamp_min(1e-3))
        self.feature_scale[1] *= numeric

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        scaled = ((features[:, :2] - self.feature_mean) * self.feature_scale).clamp(-4, 4)
        answer = self.output_key(outputs) + _SMALL * self.number_key(scaled[:, 1:])
        question = self.input_key(inputs - self.centre)
        return torch.cat(
            [normalize(question), normalize(answer), _LENGTH_WEIGHT * scaled[:, :1]], 1
        )

    def forward(self, queries: Tensor) -> Tensor:
        """Aim from embedded queries. Each may be followed by the numbers of its cues."""
        dimension = len(self.centre)
        question, answer, deep = self.read(queries[:, :dimension]).split([ROW, ROW, DEEP], 1)
        if queries.shape[1] > dimension:
            answer = answer + self.spell(self._summed(queries[:, dimension:].long()))
        question = question / (question.norm(dim=1, keepdim=True) + 1e-12)
        return torch.cat([question, answer + self.finish(deep.relu())], 1)

    def read(self, queries: Tensor) -> Tensor:
        """Compute the input row, the output row's linear part and its hidden layer.

        This is affine.
        """
        centred = queries - self.centre
        noisy = self.dropout(centred)
        question = self.input_key(centred) + self.input_shift(centred)
        answer = pad(self.output_weight * self.output_linear(noisy), (0, 1))
        return torch.cat([question, answer, self.output_deep[0](noisy / _SMALL)], 1)

    def spell(self, words: Tensor) -> Tensor:
        """Compute what the query's words add to the output row. This is affine."""
        return pad(self.output_weight * _WORD_WEIGHT * words, (0, 1))

    def _summed(self, numbers: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():  # The same, in operations that ONNX has.
            return self.words.new_ones(MAX_CUES) @ self.words[numbers]
        weights = dropout((numbers > 0).float(), _WORD_DROPOUT, self.training)
        return embedding_bag(
            numbers, self.words, per_sample_weights=weights, mode="sum", padding_idx=0
        )

    def finish(self, deep: Tensor) -> Tensor:
        """Compute what the hidden layer adds to the output row. This is affine."""
        return pad(self.output_weight * _SMALL * self.output_deep[2:](deep), (0, 1))
