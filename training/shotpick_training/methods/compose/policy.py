"""The composing policy, in torch.

It predicts the parts of the query's answer, and FAISS finds a shortlist for three targets: similar
inputs, the likeliest shape, and the most likely parts. Each step then scores the shortlist by a
weighted sum of `CRITERIA`. The weights depend on the step and on the `SIGNALS` of the situation,
such as how sure the prediction is. They and the stop gate are all that feedback has to learn.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from shotpick.selecting.features import PartFeatures
from shotpick.selecting.parts import MAX_PARTS, MAX_PHRASES, MAX_WORDS, UNKNOWN_WORDS, Vocabulary
from shotpick.selecting.policy import PolicySpec
from shotpick_training.methods.compose.predictor import (
    Predictor,
    as_table,
    split_features,
)
from shotpick_training.policy import NEVER, PolicyModule, StateTensors, principal_axes

CRITERIA = {
    "input": "the cosine of the two inputs",
    "phrases": "the share of the query's phrases that it has",
    "shape": "how likely its shape is",
    "likeness": "the F1 of its parts and the predicted ones",
    "length": "how many parts it has",
    "new parts": "the share of the predicted parts that it is the first to show",
    "new phrases": "the same for the query's phrases",
    "repeat": "how often its shape is shown already",
}
SIGNALS = ("always", "sure of the parts", "parts missing", "parts shown by the first pick")

GUESS = (3.0, 3.0, 4.0, 6.0, 0.0, 0.0, 0.0, 0.0)
COVER = (3.0, 0.0, 2.0, 6.0, 0.0, 20.0, 3.0, -0.5)
"""Weights that bet on the likeliest shape, and weights that fill in what is missing."""

_INPUT, _SKETCH = 64, 96
_KEY = _INPUT + _SKETCH
_PER_TARGET = 32
_TARGETS = 3


class ComposingPolicy(PolicyModule):
    """A key is the input's principal components and a sketch of the output's parts."""

    spec = PolicySpec(
        "autoselect-compose",
        (_KEY,),
        "inner_product",
        order="reversed",
        candidates=_PER_TARGET,
        targets=_TARGETS,
        input_width=_INPUT,
    )
    vocabulary: Vocabulary
    centre: Tensor
    axes: Tensor
    sketch: Tensor
    part_rarity: Tensor
    phrase_rarity: Tensor

    def __init__(self, dimension: int, vocabulary: Vocabulary, shots: int) -> None:
        super().__init__()
        self.dimension, self.vocabulary, self.shots = dimension, vocabulary, shots
        self.features = PartFeatures(vocabulary)
        self.sizes = phrases, parts = (
            1 + len(vocabulary.phrases) + UNKNOWN_WORDS,
            1 + len(vocabulary.parts),
        )
        self.predictor = Predictor(dimension, phrases, parts)
        self.register_buffer("centre", torch.zeros(dimension))
        self.register_buffer("axes", torch.zeros(dimension, _INPUT))
        self.register_buffer("sketch", torch.zeros(parts, _SKETCH))
        self.register_buffer("part_rarity", torch.zeros(parts))
        self.register_buffer("phrase_rarity", torch.zeros(phrases))
        self.mixture = Mixture(shots)

    @torch.no_grad()
    def describe_pool(self, inputs: Tensor, features: Tensor) -> None:
        """Fit all that needs no training: the keys' axes, and how rare each part and phrase is."""
        _, parts, phrases = split_features(features)
        self.centre.copy_(inputs.mean(0))
        self.axes.copy_(principal_axes(inputs - self.centre, _INPUT).T)
        for rarity, numbers in ((self.part_rarity, parts), (self.phrase_rarity, phrases)):
            rows = torch.bincount(numbers.flatten(), minlength=len(rarity))
            rarity[1:] = torch.log((len(inputs) + 2) / (rows[1:] + 1))
        distinct = as_table(parts.unique(dim=0), self.sizes[1])
        self.sketch.copy_(principal_axes(distinct - distinct.mean(0), _SKETCH).T)
        self.sketch[0] = 0

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        parts = split_features(features)[1]
        return torch.cat([self._question(inputs), self.sketch[parts].sum(1)], 1)

    def start(self, queries: Tensor) -> StateTensors:
        return self.start_with(self.predictor, queries)

    def start_with(self, predictor: Predictor, queries: Tensor) -> StateTensors:
        """Start selecting.

        `queries` are embeddings, each followed by its phrase numbers and words.
        """
        vectors, phrases, words = queries.split([self.dimension, MAX_PHRASES, MAX_WORDS], 1)
        logits, votes, _ = predictor(vectors - self.centre, phrases.long(), words.long())
        real = self.part_rarity > 0
        chances, votes, question = logits.sigmoid() * real, votes * real, self._question(vectors)
        needed = _shares(chances * self.part_rarity)
        rarity = _shares(self.phrase_rarity[phrases.long()])
        sureness = (needed * chances).sum(1, keepdim=True)
        # Twice the F1's gradient: a part counts for it if it is likelier than about a half.
        likeness = (2 * chances - 0.7) * real / chances.sum(1, keepdim=True).clamp_min(1)
        targets = [
            pad(question, (0, _SKETCH)),
            torch.cat([4 * question, (votes + 5 * likeness) @ self.sketch], 1),
            torch.cat([0.3 * question, (needed + 0.3 * likeness) @ self.sketch], 1),
        ]
        target = torch.cat(targets, 1)
        none = torch.zeros_like(sureness)
        history = [none.repeat(1, self.shots), none, none]
        query = [chances, votes, needed, phrases, rarity, rarity, sureness]
        return target, none[:, 0] + NEVER, torch.cat([target, *query, *history], 1)

    def advance(self, previous: Tensor, picked: Tensor) -> StateTensors:
        """Take a pick. `picked` are keys, each followed by its features."""
        memory = self._memory(previous)
        shape, parts, phrases = split_features(picked[:, _KEY:])
        needed = memory["needed"].scatter(1, parts, 0.0)
        shown = (memory["phrases"].long()[..., None] == phrases[:, None]).any(2)
        gain = (memory["needed"] - needed).sum(1, keepdim=True)
        memory |= {
            "needed": needed,
            "unseen": memory["unseen"] * ~shown,
            "shapes": torch.cat([shape[:, None].float(), memory["shapes"][:, :-1]], 1),
            "first": torch.where(memory["count"] == 0, gain, memory["first"]),
            "count": memory["count"] + 1,
        }
        joined = torch.cat(list(memory.values()), 1)
        return memory["target"], self.mixture.stop_logit(self.situation(joined)), joined

    def score(self, memory: Tensor, candidates: Tensor) -> Tensor:
        """Score candidates (B, M), each a key followed by its features."""
        weights = self.mixture.weights(self.situation(memory))
        return (self.criteria(memory, candidates) * weights[:, None]).sum(2)

    def criteria(self, joined: Tensor, candidates: Tensor) -> Tensor:
        """(B, M, CRITERIA)."""
        memory = self._memory(joined)
        shapes, parts, phrases = split_features(candidates[..., _KEY:])

        def summed(values: Tensor, numbers: Tensor) -> Tensor:
            return values.gather(1, numbers.flatten(1)).view_as(numbers).sum(2)

        def by_phrase(values: Tensor) -> Tensor:
            table = torch.zeros_like(self.phrase_rarity) + 0 * values[:, :1]
            return summed(table.scatter(1, memory["phrases"].long(), values), phrases)

        size, votes = (parts > 0).float().sum(2), summed(memory["votes"], parts)
        expected = memory["chances"].sum(1, keepdim=True)
        found = [
            (candidates[..., :_INPUT] * memory["target"][:, None, :_INPUT]).sum(2),
            by_phrase(memory["rarity"]),
            -torch.log1p(votes.amax(1, keepdim=True) - votes),
            2 * summed(memory["chances"], parts) / (expected + size + 1),
            size / MAX_PARTS,
            summed(memory["needed"], parts),
            by_phrase(memory["unseen"]),
            (shapes[..., None] == memory["shapes"].long()[:, None]).float().sum(2),
        ]
        return torch.stack(found, 2)

    def situation(self, joined: Tensor) -> Tensor:
        """(B, shots * SIGNALS): the signals, in the place of the step that comes next."""
        memory = self._memory(joined)
        count, missing = memory["count"], memory["needed"].sum(1, keepdim=True)
        sure, first = 4 * (memory["sureness"] - 0.7), 4 * (memory["first"] - 0.7) * (count > 0)
        signals = torch.cat([torch.ones_like(count), sure, 4 * missing * (count > 0), first], 1)
        # Past the trained length, the last step's parameters go on serving.
        step = count.clamp(max=self.shots - 1) == torch.arange(self.shots, device=count.device)
        return (step[..., None] * signals[:, None]).flatten(1)

    def inheritable(self) -> dict[str, Tensor]:
        return self.mixture.state_dict()

    def _question(self, vectors: Tensor) -> Tensor:
        return normalize((vectors - self.centre) @ self.axes)

    def _memory(self, joined: Tensor) -> dict[str, Tensor]:
        parts = self.sizes[1]
        widths = {
            "target": _TARGETS * _KEY,
            "chances": parts,
            "votes": parts,
            "needed": parts,  # Each predicted part's share of the answer, until it is shown.
            "phrases": MAX_PHRASES,
            "rarity": MAX_PHRASES,
            "unseen": MAX_PHRASES,  # `rarity`, until the phrase is shown.
            "sureness": 1,
            "shapes": self.shots,
            "first": 1,
            "count": 1,
        }
        return dict(zip(widths, joined.split(list(widths.values()), 1), strict=True))


class Mixture(nn.Module):
    """How much each criterion counts in each situation, and when to stop."""

    def __init__(self, shots: int) -> None:
        super().__init__()
        weights = torch.zeros(shots, len(SIGNALS), len(CRITERIA))
        weights[:, 0] = torch.tensor([COVER if step % 2 else GUESS for step in range(shots)])
        self.by_step = nn.Parameter(weights)
        self.stop = nn.Parameter(pad(torch.full((shots, 1), NEVER), (0, len(SIGNALS) - 1)))

    def weights(self, situation: Tensor) -> Tensor:
        return situation @ self.by_step.flatten(0, 1)

    def stop_logit(self, situation: Tensor) -> Tensor:
        return situation @ self.stop.flatten()

    def inherit(self, weights: dict[str, Tensor]) -> None:
        """Take over another mixture. Steps that it never had copy its last one."""
        steps = torch.arange(len(self.stop)).clamp_max(len(weights["stop"]) - 1)
        self.load_state_dict({name: value[steps] for name, value in weights.items()})


def _shares(values: Tensor) -> Tensor:
    return values / values.sum(1, keepdim=True).clamp_min(1e-6)
