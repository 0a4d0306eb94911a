"""The composing policy, in torch.

It predicts the parts of the query's answer, and FAISS finds a shortlist for four targets: similar
inputs, the likeliest shape, one example of each likely shape, and the most likely parts. Its belief
is over the candidates' shapes.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from shotpick.selecting.features import PartFeatures
from shotpick.selecting.parts import MAX_PARTS, MAX_PHRASES, MAX_WORDS, UNKNOWN_WORDS, Vocabulary
from shotpick.selecting.policy import PolicySpec
from shotpick_training.methods.compose.predictor import PartPredictor, as_table, split_features
from shotpick_training.policies.base import principal_axes
from shotpick_training.policies.shortlisting import (
    Believer,
    Mixture,
    Reading,
    Representatives,
    ShortlistingModule,
    Table,
    flags,
    is_familiar,
)

CRITERIA = {
    "input": "the cosine of the two inputs' keys",
    "phrases": "the share of the query's phrases that it has",
    "shape": "how many votes its shape has",
    "likeness": "the F1 of its parts and the predicted ones",
}
COVERED = {
    "new parts": "the share of the predicted parts that it is the first to show",
    "new phrases": "the same for the query's phrases, as far as the prediction is unsure",
}

GUESS = {"input": 3.0, "phrases": 3.0, "shape": 4.0, "likeness": 6.0}
COVER = {"input": 3.0, "shape": 2.0, "likeness": 6.0, "new parts": 20.0, "new phrases": 6.0}
"""Weights that bet on the likeliest shape, and weights that fill in what is missing."""
WORTH = {"new answer": 0.3, "new parts": 0.04, "new phrases": 0.015}
"""What a capable reader gains, in the chance of a right answer."""

_INPUT, _SKETCH = 64, 95
_KEY = _INPUT + _SKETCH + 1
_MARK, _WANTED = 16.0, 16.0  # A representative's last column, and a target's that asks for one.
_DECISIVE = 200.0  # Scales what an example is worth, less its cost, into a logit.


class ComposingPolicy(ShortlistingModule):
    """The policy for programs, queries, calls and extraction.

    A key is the input's principal components and a sketch of the output's parts.

    It ends in whether training saw the output's shape, and whether it is a representative.
    """

    spec = PolicySpec(
        "autoselect-compose", (_KEY,), "inner_product", order="reversed", candidates=24, targets=4
    )
    vocabulary: Vocabulary
    centre: Tensor
    axes: Tensor
    sketch: Tensor
    shapes: Tensor
    part_rarity: Tensor
    phrase_rarity: Tensor
    kinds: Tensor

    def __init__(self, dimension: int, vocabulary: Vocabulary, shots: int) -> None:
        super().__init__(dimension)
        self.vocabulary, self._shots, self.features = vocabulary, shots, PartFeatures(vocabulary)
        self.sizes = phrases, parts = (
            1 + len(vocabulary.phrases) + UNKNOWN_WORDS,
            1 + len(vocabulary.parts),
        )
        self.predictor = PartPredictor(dimension, phrases, parts)
        self.register_buffer("centre", torch.zeros(dimension))
        self.register_buffer("axes", torch.zeros(dimension, _INPUT))
        self.register_buffer("sketch", torch.zeros(parts, _SKETCH))
        self.register_buffer("shapes", torch.zeros(1))
        self.register_buffer("part_rarity", torch.zeros(parts))
        self.register_buffer("phrase_rarity", torch.zeros(phrases))
        is_phrase = (torch.arange(MAX_PARTS + MAX_PHRASES) >= MAX_PARTS).long()
        self.register_buffer("kinds", torch.eye(2)[is_phrase])
        self.believer, self.mixture = Believer([0.5, 1.0, 1.0, 2.0, 1.0, -0.8]), self._mixture()

    @torch.no_grad()
    def describe_pool(self, inputs: Tensor, features: Tensor) -> None:
        """Fit all that needs no training: the keys' axes, and how rare each part and phrase is."""
        _, parts, phrases = split_features(features)
        self.shapes = features[:, 0].unique()
        self.representatives = Representatives(inputs, features[:, 0])
        self.centre.copy_(inputs.mean(0))
        self.axes.copy_(principal_axes(inputs - self.centre, _INPUT).T)
        for rarity, numbers in ((self.part_rarity, parts), (self.phrase_rarity, phrases)):
            rows = torch.bincount(numbers.flatten(), minlength=len(rarity))
            rarity[1:] = torch.log((len(inputs) + 2) / (rows[1:] + 1))
        distinct = as_table(parts.unique(dim=0), self.sizes[1])
        self.sketch.copy_(principal_axes(distinct - distinct.mean(0), _SKETCH).T)
        self.sketch[0] = 0

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        sketch = self.sketch[split_features(features)[1]].sum(1)
        familiar = (features[:, :1] - self.shapes).abs().amin(1, keepdim=True) == 0
        last = flags(self.representatives(inputs), familiar.float(), _MARK)
        return torch.cat([self._question(inputs), sketch, last], 1)

    def read(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        return self.read_with(self.predictor, queries)

    def read_with(self, predictor: PartPredictor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Read queries: embeddings, each followed by its phrase numbers and words."""
        vectors, phrases, words = queries.split([self.dimension, MAX_PHRASES, MAX_WORDS], 1)
        logits, votes, _ = predictor(vectors - self.centre, phrases.long(), words.long())
        real = (self.part_rarity > 0).float()
        chances, votes, question = logits.sigmoid() * real, votes * real, self._question(vectors)
        needed = _shares(chances * self.part_rarity)
        rarity = _shares(self.phrase_rarity[phrases.long()])
        sureness = (needed * chances).sum(1, keepdim=True)
        # Twice the F1's gradient: a part counts for it if it is likelier than about a half.
        likeness = (2 * chances - 0.7) * real / chances.sum(1, keepdim=True).clamp_min(1)
        wanted = torch.stack([votes + 5 * likeness, needed + 0.3 * likeness], 1)
        shape, parts = (wanted @ pad(self.sketch, (0, 1))).flatten(1).split([_SKETCH + 1] * 2, 1)
        each_shape = pad(shape[:, :-1], (0, 1), value=_WANTED)
        targets = [pad(question, (0, _SKETCH + 1)), 4 * question, shape, question, each_shape]
        targets += [0.3 * question, parts]
        memory = [question, chances, votes, needed, phrases, rarity, sureness]
        return torch.cat(targets, 1), torch.cat(memory, 1)

    def describe(self, memory: Tensor, described: Tensor, answers: Tensor) -> Reading:
        count = self.sizes[1]
        widths = [_INPUT, count, count, count, MAX_PHRASES, MAX_PHRASES, 1]
        question, chances, votes, needed, asked, rarity, sureness = memory.split(widths, 1)
        widths = [_INPUT, _SKETCH, 1, 1, MAX_PARTS, MAX_PHRASES, MAX_WORDS]
        inputs, _, last, shapes, numbers, phrases, _ = described.split(widths, 2)
        parts, phrases = numbers.long(), phrases.long()
        by_phrase = (0 * sureness + 0 * self.phrase_rarity).scatter(1, asked.long(), rarity)
        size = numbers.clamp(max=1).sum(2)[:, None]
        expected = chances.sum(1, keepdim=True)[..., None]
        voted = _looked_up(votes, parts).sum(2)[:, None]
        behind = voted.amax(2, keepdim=True) - voted
        shared = _looked_up(by_phrase, phrases).sum(2)[:, None]
        likeness = 2 * _looked_up(chances, parts).sum(2)[:, None] / (expected + size + 1)
        shape = -torch.log1p(behind)
        criteria = torch.cat(
            [question[:, None] @ inputs.transpose(1, 2), shared, shape, likeness], 1
        )
        return Reading(
            criteria,
            torch.cat([-behind, shape, shared, likeness], 1),
            is_familiar(last.transpose(1, 2)),
            criteria[:, :0],
            shapes.long(),
            sureness,
            torch.cat([parts, phrases + count], 2),
            torch.cat([needed, by_phrase * (1.5 - 1.5 * sureness)], 1),
        )

    def criteria(self, table: Table) -> Tensor:
        """Add how much of each kind of need a candidate would be the first to cover."""
        assert table.items is not None
        assert table.needs is not None
        covered = self.kinds.T @ _looked_up(table.needs, table.items).transpose(1, 2)
        return torch.cat([table.fixed, table.moving, covered], 1)

    def habits(self, token_cost: float) -> dict[str, Mixture]:
        worth = {name: _DECISIVE * gain for name, gain in WORTH.items()}
        worth["length"] = -_DECISIVE * token_cost
        hedge = worth | {"rank": 1.0, "phrases": 1.0, "likeness": 1.0}
        return {
            "hedge": self._mixture().set([hedge], {name: -w for name, w in worth.items()}),
            "guess": self._mixture().set([GUESS]),
            "guess and cover": self._mixture().set([GUESS, COVER]),
        }

    def _mixture(self) -> Mixture:
        return Mixture([*CRITERIA], [*COVERED], 0, self._shots).to(self.centre.device)

    def inheritable(self) -> dict[str, Tensor]:
        return {"mixture.weights": self.mixture.weights.detach()}

    def _question(self, vectors: Tensor) -> Tensor:
        return normalize((vectors - self.centre) @ self.axes)


def _looked_up(values: Tensor, numbers: Tensor) -> Tensor:
    """Look each of a query's `numbers` (B, M, n) up in its own `values` (B, count)."""
    return values.gather(1, numbers.flatten(1)).view_as(numbers)


def _shares(values: Tensor) -> Tensor:
    return values / values.sum(1, keepdim=True).clamp_min(1e-6)
