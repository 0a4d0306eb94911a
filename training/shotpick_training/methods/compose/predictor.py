"""Predicts, from a query, the parts of its answer and which of the pool's shapes it has."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from shotpick.selecting.parts import MAX_PARTS, MAX_WORDS
from shotpick_training.methods.compose.tagger import Tagger

_HIDDEN = 256
_BATCH, _EPOCHS, _STEPS = 64, 8, (250, 700)
_RATE, _WEIGHT_DECAY = 6e-3, 0.05
_PHRASE_DROPOUT, _DROPOUT = 0.2, 0.3
_MOST_SHAPES = 512  # Compared in one step.
_PARTS_WEIGHT = 0.2
_EMBEDDING_SCALE = 4.0


def split_features(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split examples' features into their shapes, parts and phrases."""
    numbers = features[..., :-MAX_WORDS].long()
    return numbers[..., 0], numbers[..., 1 : 1 + MAX_PARTS], numbers[..., 1 + MAX_PARTS :]


def as_table(numbers: Tensor, count: int) -> Tensor:
    """Turn padded numbers (..., n) into (..., count), with 1 at each and 0 at the padding."""
    empty = torch.zeros((*numbers.shape[:-1], count), device=numbers.device)
    return empty.scatter(-1, numbers, (numbers > 0).float())


class PartPredictor(nn.Module):
    """Predicts which parts a query's answer has.

    It gives each part two numbers. The first is the logit that the answer has it.

    The second is its vote: a shape's logit is the sum of its parts' votes. So a shape that
    training never saw has a logit too.
    """

    def __init__(self, dimension: int, phrases: int, parts: int) -> None:
        super().__init__()
        self.parts = parts
        self.phrases = nn.Parameter(torch.zeros(phrases, _HIDDEN))
        self.embedding = nn.Linear(dimension, _HIDDEN)
        self.tagger = Tagger(dimension, phrases, _HIDDEN)
        self.head = nn.Linear(_HIDDEN, 2 * parts)

    def forward(
        self, vectors: Tensor, phrases: Tensor, words: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the parts' logits and votes, and the logits of each word's role."""
        present = (phrases > 0).float()
        weights = present / present.sum(1, keepdim=True).clamp_min(1).sqrt()
        if self.training:
            weights = functional.dropout(weights, _PHRASE_DROPOUT)
            bag = functional.embedding_bag(
                phrases, self.phrases, per_sample_weights=weights, mode="sum"
            )
        else:  # The same, in operations that ONNX has.
            bag = (weights[:, None] @ self.phrases[phrases]).flatten(1)
        dense = self.embedding(
            _EMBEDDING_SCALE * functional.dropout(vectors, _DROPOUT, self.training)
        )
        tagged, roles = self.tagger(vectors, words)
        hidden = functional.dropout((dense + 2 * bag + tagged).relu(), _DROPOUT, self.training)
        logits, votes = self.head(hidden).split([self.parts] * 2, 1)
        return logits, votes / 4, roles


def training_steps(rows: int) -> int:
    return min(max(_STEPS[0], _EPOCHS * rows // _BATCH), _STEPS[1])


def fit_predictor(
    vectors: Tensor,
    features: Tensor,
    roles: Tensor,
    sizes: tuple[int, int],
    steps: int,
    advance: Callable[[int], None],
) -> PartPredictor:
    """Train the predictor.

    `roles` are from `word_roles`. `sizes` count the phrases and the parts, with padding.
    """
    device = vectors.device
    shapes, parts, phrases = split_features(features)
    words = features[:, -MAX_WORDS:].long()
    lengths = (words > 0).sum(1)
    predictor = PartPredictor(vectors.shape[1], *sizes).to(device)
    has = as_table(parts, sizes[1])
    shape_of = shapes.unique(return_inverse=True)[1]
    shape_parts = torch.zeros(int(shape_of.max()) + 1, sizes[1], device=device)
    shape_parts[shape_of] = has
    with torch.no_grad():
        predictor.head.weight.zero_()
        predictor.head.bias.copy_(functional.pad(has.mean(0).logit(1e-4), (0, sizes[1])))
    optimizer = torch.optim.AdamW(
        predictor.parameters(), _RATE, weight_decay=_WEIGHT_DECAY, fused=True
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, max(1, steps))
    for _ in range(steps):
        rows = torch.randint(len(vectors), (_BATCH,), device=device)
        longest = max(1, int(lengths[rows].max()))  # The padding after it would only cost time.
        logits, votes, tags = predictor(vectors[rows], phrases[rows], words[rows, :longest])
        mistagged = functional.cross_entropy(tags.mT, roles[rows, :longest], reduction="sum")
        rivals = torch.randperm(len(shape_parts), device=device)[:_MOST_SHAPES]
        compared, place = torch.cat([shape_of[rows], rivals]).unique(return_inverse=True)
        missed = functional.binary_cross_entropy_with_logits(logits, has[rows], reduction="sum")
        loss = functional.cross_entropy(votes @ shape_parts[compared].T, place[:_BATCH])
        optimizer.zero_grad()
        (loss + (_PARTS_WEIGHT * missed + mistagged) / _BATCH).backward()
        optimizer.step()
        schedule.step()
        advance(1)
    return predictor.eval().requires_grad_(False)
