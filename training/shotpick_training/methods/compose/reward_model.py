"""Predicts the LLM's reward, unit by unit of the right answer, from what the prompt shows of it.

The chance of each unit is a logistic function of `EVIDENCE`, and the answer is right if all are.
One teacher-forced call so gives dozens of signals for twenty numbers. A bare score fits the same
numbers, through their product. Before any call they hold what is usual for an LLM.
"""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.functional import logsigmoid

from shotpick.selecting.parts import COPIED, Unit, is_word
from shotpick_training.feedback.protocol import ModelFit
from shotpick_training.feedback.rollouts import ShortlistedQueries
from shotpick_training.methods.compose.policy import ComposingPolicy
from shotpick_training.scoring.scorer import TrialResult

EVIDENCE = {
    "always": -1.5,
    "is a copy": 0.0,
    "is punctuation": 0.7,
    "is shown": 1.5,
    "is shown after the same unit": 1.0,
    "is shown after the same two": 1.0,
    "is shown after the same four": 0.5,
    "is shown after the same opening": 0.7,
    "the last example has it after the same two": 0.3,
    "the last example has it after the same opening": 0.3,
    "examples that have it after the same two": 0.5,
    "examples that have it after the same opening": 0.5,
    "examples that go on otherwise after the same two": -1.0,
    "examples that go on otherwise after the same opening": -1.0,
    "the last example goes on otherwise after the same opening": -0.3,
    "closest input among those that have it after the same two": 0.7,
    "closest input among those that have it after the same opening": 0.7,
    "closest input among those that go on otherwise after the same opening": -0.7,
    "log of the shots": 0.4,
    "one shot": -0.3,
}
"""Each with its usual weight."""

_MOST_UNITS = 64
_CONTEXTS = (0, 1, 2, 4, _MOST_UNITS)
_PRIOR_STRENGTH = 2.0
_FOLDS, _MIN_CALLS_TO_CHECK = 3, 30
_ROWS_AT_ONCE = 16


def _codes(shape: Sequence[Unit]) -> list[list[int]]:
    """Code each unit with each context, and then the longer two contexts alone. 0 is padding."""
    texts = ["^", *(unit.text for unit in shape[: _MOST_UNITS - 1]), "$"]
    spans = [(size, 1) for size in _CONTEXTS] + [(2, 0), (_MOST_UNITS, 0)]
    return [
        [
            1 + zlib.crc32(" ".join(texts[max(0, i - size) : i + own]).encode())
            for i in range(1, len(texts))
        ]
        + [0] * (_MOST_UNITS + 1 - len(texts))
        for size, own in spans
    ]


class UnitRewards(nn.Module):
    """Predicts the LLM's reward from what a prompt shows of each piece of the answer.

    It may look at the query's right answer, which the policy never sees.
    """

    def __init__(self, listed: ShortlistedQueries) -> None:
        super().__init__()
        assert isinstance(listed.policy, ComposingPolicy)
        rows, vocabulary = listed.pool.rows, listed.policy.vocabulary
        self._listed = listed
        shapes = [vocabulary.units(*pair) for pair in zip(*rows.texts, strict=True)]
        self._shapes = [shapes[row][: _MOST_UNITS - 1] for row in listed.rows.tolist()]
        width = 1 + max(map(len, self._shapes))
        codes = torch.tensor([_codes(shape) for shape in shapes], device=rows.device)
        wanted, offered = codes[listed.rows, :, :width], codes.sort(2).values
        self._present = wanted[:, 0] > 0
        self._matches = torch.cat(
            [
                _among(wanted[part], offered[listed.shortlists[part]])
                for part in torch.arange(len(wanted)).split(_ROWS_AT_ONCE)
            ]
        )
        kinds = [
            [(u.text == COPIED, u.text != COPIED and not is_word(u.text)) for u in shape]
            + [(False, True)] * (width - len(shape))
            for shape in self._shapes
        ]
        self._kinds = torch.tensor(kinds, device=rows.device).float()
        inputs = listed.pool.vectors.inputs
        self._closeness = (inputs[listed.rows] @ inputs[: rows.size].T).gather(1, listed.shortlists)
        # After the evidence: a slope and an offset from the product's logit to the score's.
        self._usual = torch.tensor([*EVIDENCE.values(), 1.0, 0.0], device=rows.device)
        self.weights = self._usual
        self._seen: list[tuple[Tensor, ...]] = []

    def forward(self, queries: Tensor, sequences: Tensor) -> Tensor:
        evidence = self._evidence(queries, sequences)
        return _logits(self.weights, evidence, self._present[queries])[1].sigmoid()

    def observe(self, queries: Tensor, sequences: Tensor, outcomes: Sequence[TrialResult]) -> None:
        right = torch.full(self._present[queries].shape, torch.nan)
        for line, query, outcome in zip(right, queries.tolist(), outcomes, strict=True):
            if outcome.tokens:
                found = _by_unit(self._shapes[query], outcome.tokens)
                line[: len(found)] = torch.tensor(found)
        rewards = torch.tensor([outcome.reward for outcome in outcomes], device=queries.device)
        evidence = self._evidence(queries, sequences)
        self._seen.append((queries, evidence, right.to(queries.device), rewards))

    def fit(self) -> ModelFit | None:
        """Fit all that was observed, and see how well it predicts calls that were held back."""
        if not self._seen:
            return None
        queries, *calls = map(torch.cat, zip(*self._seen, strict=True))
        evidence, right, rewards = calls
        present, folds = self._present[queries], queries.unique(return_inverse=True)[1] % _FOLDS
        self.weights = self._fitted(present, *calls)
        if len(queries) < _MIN_CALLS_TO_CHECK:
            return ModelFit(self)
        predicted, of_units = torch.empty_like(rewards), torch.empty_like(right)
        for held in (folds == fold for fold in range(_FOLDS)):
            weights = self._fitted(present[~held], *(part[~held] for part in calls))
            logits = _logits(weights, evidence[held], present[held])
            of_units[held], predicted[held] = (part.sigmoid() for part in logits)
        # Where few whole answers are right, only their units show whether the model has learned.
        known = ~right.isnan()
        pair = (of_units[known], right[known]) if known.any() else (predicted, rewards)
        return ModelFit.checked(self, *pair)

    @torch.enable_grad()
    def _fitted(self, present: Tensor, evidence: Tensor, right: Tensor, rewards: Tensor) -> Tensor:
        weights, known = self._usual.clone().requires_grad_(), ~right.isnan()
        optimizer = torch.optim.LBFGS([weights], max_iter=60, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            of_units, of_answers = _logits(weights, evidence, present)
            total = (
                log_loss(of_units[known], right[known], reduction="sum")
                + log_loss(of_answers, rewards, reduction="sum")
                + _PRIOR_STRENGTH * (weights - self._usual).square().sum() / 2
            )
            total.backward()
            return total

        optimizer.step(loss)
        return weights.detach()

    def _evidence(self, queries: Tensor, sequences: Tensor) -> Tensor:
        """Describe what each sequence shows of each unit, as (sequences, units, EVIDENCE)."""
        shown, places = (sequences >= 0).float(), sequences.clamp_min(0)
        matches = self._matches[queries[:, None], places] * shown[..., None, None]
        has, context = matches.split([len(_CONTEXTS), 2], 2)
        agrees = has[:, :, [2, -1]]
        differs = context - agrees
        closeness = self._closeness[queries[:, None], places][..., None, None]
        count = shown.sum(1)[:, None, None].expand_as(has[:, 0, :1])
        columns = [
            torch.ones_like(count),
            self._kinds[queries].transpose(1, 2),
            has.amax(1),
            agrees[:, 0],
            agrees.sum(1) / count,
            differs.sum(1) / count,
            differs[:, 0, 1:],
            (closeness * agrees).amax(1),
            (closeness * differs[:, :, 1:]).amax(1),
            count.log(),
            (count == 1).float(),
        ]
        return torch.cat(columns, 1).transpose(1, 2)


def _among(wanted: Tensor, offered: Tensor) -> Tensor:
    """Tell whether each of `wanted` (B, C, L) is among the sorted `offered` (B, M, C, L')."""
    asked = wanted[:, None].expand(-1, offered.shape[1], -1, -1).contiguous()
    places = torch.searchsorted(offered, asked).clamp_max(offered.shape[3] - 1)
    return offered.gather(3, places) == asked


def _logits(weights: Tensor, evidence: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the logits of each unit being right, and of the whole answer."""
    of_units = evidence @ weights[:-2]
    log_p = (logsigmoid(of_units) * present).sum(1).clamp_max(-1e-4)
    return of_units, weights[-2] * (log_p - (-log_p.expm1()).log()) + weights[-1]


def _by_unit(shape: Sequence[Unit], tokens: Sequence[tuple[int, float]]) -> list[float]:
    """Return how right each unit was, and then the answer's end. A token counts where it ends."""
    right, unit = [1.0] * (len(shape) + 1), 0
    for end, value in tokens[:-1]:
        while unit < len(shape) and end > shape[unit].end:
            unit += 1
        right[unit] *= value
    right[-1] *= tokens[-1][1]
    return right
