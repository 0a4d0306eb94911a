"""Sums a belief up by answer, and writes the likeliest as a `Prediction`."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from shotpick.limits import MAX_LABELS
from shotpick.pool import Pool
from shotpick.pool.segment import OUTPUT
from shotpick.predicting.calibration import Calibration, Signs
from shotpick.runtime.arrays import Ints
from shotpick.schema.request import Request
from shotpick.schema.selection import Prediction
from shotpick.schema.values import as_text
from shotpick.selecting.belief import Belief
from shotpick.steps.actions import Action
from shotpick.steps.guide import Guidance, Guide

_ALTERNATIVES = 3
_ENOUGH_VOTERS = 20
_NEGLIGIBLE = 1e-3


class Ranking(NamedTuple):
    """The likeliest answers, each with its chance."""

    outputs: list[Any]
    chances: list[float]
    nearness: float
    voters: int


class Predictor:
    """Predicts from one pool's beliefs."""

    def __init__(self, calibration: Calibration, pool: Pool, guide: Guide) -> None:
        self._calibration, self._pool, self._guide = calibration, pool, guide
        self._labels: dict[int, Any] = {}

    def predict(
        self, request: Request, belief: Belief | None, guidance: Guidance
    ) -> Prediction | None:
        ranking = self.ranking(request, belief, guidance)
        return ranking and _calibrated(ranking, self._calibration)

    def ranking(
        self, request: Request, belief: Belief | None, guidance: Guidance
    ) -> Ranking | None:
        """Rank the answers that the eligible examples give. Return None if there is no example."""
        if belief is None or not len(belief.rows):
            return None
        rows = belief.rows
        output: Callable[[Any, Ints], Any] = self._label
        totals: dict[Any, float]
        if self._calibration.kind == "tools":
            output, totals = _action, {**guidance.chances}
            totals = totals or _summed(self._guide.actions_of(rows), belief)
        else:
            totals = _summed(self._pool.facts[OUTPUT].take(rows).tolist(), belief)
            if request.choices:  # One that no example has is a guess.
                by_text = {as_text(output(one, rows)): share for one, share in totals.items()}
                output = _choice
                totals = {one: by_text.get(one, 0.0) + _NEGLIGIBLE for one in request.choices}
        total = sum(totals.values()) or 1.0
        first, *others = sorted(totals, key=totals.__getitem__, reverse=True)[: 1 + _ALTERNATIVES]
        best = [first, *(one for one in others if totals[one] > _NEGLIGIBLE * total)]
        near, chances = belief.nearness, [totals[one] / total for one in best]
        return Ranking(
            [output(one, rows) for one in best], chances, near.item(near.argmax()), len(rows)
        )

    def _label(self, answer: Any, rows: Ints) -> Any:
        """Look up the output with this fingerprint, which one of the rows has."""
        if answer in self._labels:
            return self._labels[answer]
        output = self._pool.example(rows[self._pool.facts[OUTPUT, rows] == answer].item(0)).output
        if len(self._labels) < MAX_LABELS and not isinstance(output, dict | list):
            self._labels[answer] = output
        return output


def _summed(answers: Iterable[Any], belief: Belief) -> dict[Any, float]:
    totals: dict[Any, float] = {}
    for answer, share in zip(answers, belief.shares.tolist(), strict=True):
        totals[answer] = totals.get(answer, 0.0) + share
    return totals


def _choice(answer: Any, rows: Ints) -> Any:
    return answer


def _action(answer: Any, rows: Ints) -> Any:
    return called(answer)


def called(action: Action) -> Any:
    """Write an action as a prediction has it: a tool's name, a list of several, or None."""
    return action[0] if len(action) == 1 else [*action] or None


def _calibrated(ranking: Ranking, calibration: Calibration) -> Prediction:
    """Calibrate the likeliest answer. The others share what is left, in their proportions."""
    (first, *others), (chance, *chances) = ranking.outputs, ranking.chances
    voters = ranking.voters if ranking.voters < _ENOUGH_VOTERS else None
    confidence = calibration.confidence(Signs(chance, ranking.nearness), voters)
    scale = min(confidence / (chance or 1), (1 - confidence) / max(1 - chance, _NEGLIGIBLE))
    return Prediction.model_validate(
        {
            "output": first,
            "confidence": round(confidence, 4),
            "alternatives": [
                {"output": output, "confidence": round(scale * own, 4)}
                for output, own in zip(others, chances, strict=True)
            ],
            "out_of_scope": ranking.nearness < calibration.scope,
        }
    )
