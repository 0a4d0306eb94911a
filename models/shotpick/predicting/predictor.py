"""Sums a belief up by answer, and writes the likeliest as a `Prediction`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shotpick.agents.actions import Action
from shotpick.choosing.chooser import Chooser, Toolset, looped
from shotpick.choosing.queries import EmbeddedQuery
from shotpick.choosing.sources import Wanted
from shotpick.limits import MAX_LABELS
from shotpick.pool.segment import OUTPUT
from shotpick.predicting.calibration import Calibration, Signs
from shotpick.predicting.doubts import denies, denies_what_they_ask
from shotpick.runtime.arrays import Ints
from shotpick.schema.request import Request
from shotpick.schema.selection import Prediction
from shotpick.selecting.belief import Belief, of_neighbours
from shotpick.selecting.constraints import Constraints
from shotpick.selecting.policy import KnnPolicy
from shotpick.selecting.shortlist import SPARE, shortlist
from shotpick.values import as_text
from shotpick.values.tools import tool_names

_ALTERNATIVES = 3
_ENOUGH_VOTERS = 20
_NEGLIGIBLE = 1e-3
_UNSURE = 0.5
"""The most confidence that is left where there is a reason for doubt."""
_COMPARED = 8


class Ranking(NamedTuple):
    """The likeliest answers, each with its chance."""

    outputs: list[Any]
    chances: list[float]
    nearness: float
    voters: int
    agreeing: Ints
    """For a query with a denial: the nearest rows that have the likeliest answer."""


class Predictor:
    """Predicts a query's answer from the policy's belief."""

    def __init__(self, calibration: Calibration, chooser: Chooser) -> None:
        self._calibration, self._chooser = calibration, chooser
        self._model, self._pool = chooser.rows.model, chooser.rows.pool
        self._labels: dict[int, Any] = {}

    def predict(
        self,
        requests: Sequence[Request],
        queries: Sequence[EmbeddedQuery],
        tools: Sequence[Toolset],
        beliefs: Sequence[Belief | None],
    ) -> list[Prediction | None]:
        """Predict the answer to each request's last turn. Picking may have formed `beliefs`."""
        rankings = self.rankings(requests, queries, tools, beliefs)
        return [r and self._calibrated(r, q) for r, q in zip(rankings, queries, strict=True)]

    def rankings(
        self,
        requests: Sequence[Request],
        queries: Sequence[EmbeddedQuery],
        tools: Sequence[Toolset],
        beliefs: Sequence[Belief | None],
    ) -> list[Ranking | None]:
        """Rank each request's answers. A limit on the prompt has no say in that."""
        known = [
            belief if request.max_demo_tokens is None and request.max_distance is None else None
            for request, belief in zip(requests, beliefs, strict=True)
        ]
        wanted = {
            i: Wanted(
                self._chooser.rows,
                queries[i],
                _unlimited(requests[i]),
                self._chooser.callable_rows(tools[i]),
            )
            for i, belief in enumerate(known)
            if belief is None
        }
        for i, belief in zip(wanted, self._beliefs([*wanted.values()]), strict=True):
            known[i] = belief
        return [*map(self._ranking, requests, queries, tools, known)]

    def _beliefs(self, asked: list[Wanted]) -> list[Belief | None]:
        """Ask the policy for its belief. Nearest neighbours have none, so they vote."""
        if not (asked and isinstance(self._model.policy, KnnPolicy)):
            return [state.belief for state in looped(asked)] if asked else []
        pool, size = self._pool, self._model.policy.spec.candidates
        distances, rows = pool.ranked(np.array([one.query.vector for one in asked]), size)
        beliefs: list[Belief | None] = []
        for i, (_, query, request, allowed, _) in enumerate(asked):
            found, rules = (
                (distances[i, None], rows[i, None]),
                Constraints(request, pool, query.vector, allowed),
            )
            voters = np.array(
                shortlist(pool, query.vector[None], found, rules, size - SPARE), np.int64
            )
            beliefs.append(of_neighbours(voters, pool.vectors(voters) @ query.vector))
        return beliefs

    def _ranking(
        self, request: Request, query: EmbeddedQuery, tools: Toolset, belief: Belief | None
    ) -> Ranking | None:
        if belief is None or not len(belief.rows):
            return None
        rows = belief.rows
        output: Callable[[Any, Ints], Any] = self._label
        totals: dict[Any, float]
        if self._calibration.kind == "tools":
            table, names = self._chooser.table, {*tool_names(tools.tools)}
            answers = [*map([*table.names].__getitem__, table.actions[rows].tolist())]
            learned = self._chooser.chances(request, query).items()
            totals = {action: chance for action, chance in learned if names.issuperset(action)}
            output, totals = _action, totals or _summed(answers, belief)
        else:
            totals = _summed(answers := self._pool.facts[OUTPUT].take(rows).tolist(), belief)
            if request.choices:  # One that no example has is a guess.
                by_text = {as_text(output(one, rows)): share for one, share in totals.items()}
                output = _choice
                totals = {one: by_text.get(one, 0.0) + _NEGLIGIBLE for one in request.choices}
        total = sum(totals.values()) or 1.0
        first, *others = sorted(totals, key=totals.__getitem__, reverse=True)[: 1 + _ALTERNATIVES]
        best = [first, *(one for one in others if totals[one] > _NEGLIGIBLE * total)]
        near, chances = belief.nearness, [totals[one] / total for one in best]
        agreeing = rows[:0]
        if denies(query.text) and not self._model.template.is_agent:
            order = [i for i in np.argsort(-near).tolist() if answers[i] == first]
            agreeing = rows[order[:_COMPARED]]
        outputs = [output(one, rows) for one in best]
        return Ranking(outputs, chances, near.item(near.argmax()), len(rows), agreeing)

    def _calibrated(self, ranking: Ranking, query: EmbeddedQuery) -> Prediction:
        """Calibrate the likeliest answer. The others share what is left, in their proportions."""
        (first, *others), (chance, *chances) = ranking.outputs, ranking.chances
        voters = ranking.voters if ranking.voters < _ENOUGH_VOTERS else None
        confidence = self._calibration.confidence(Signs(chance, ranking.nearness), voters)
        unread = self._model.encoder.unread_share(query.text)
        neighbours = [as_text(self._pool.example(row).input) for row in ranking.agreeing.tolist()]
        far = ranking.nearness < self._calibration.scope and confidence < _UNSURE
        if unread or (neighbours and denies_what_they_ask(query.text, neighbours)):
            confidence = min(confidence, _UNSURE * (1 - unread))
        scale = min(confidence / (chance or 1), (1 - confidence) / max(1 - chance, _NEGLIGIBLE))
        return Prediction.model_validate(
            {
                "output": first,
                "confidence": round(confidence, 4),
                "alternatives": [
                    {"output": output, "confidence": round(scale * own, 4)}
                    for output, own in zip(others, chances, strict=True)
                ],
                "out_of_scope": far or unread > 0.5,
            }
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


def _unlimited(request: Request) -> Request:
    limits = {"max_shots": 0, "min_shots": 0, "max_demo_tokens": None, "max_distance": None}
    return request.model_copy(update=limits)
