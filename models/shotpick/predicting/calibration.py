"""Turns the signs of an answer into the chance that it is right."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

Kind = Literal["label", "choice", "tools"]

_USUAL = (-0.3, 0.7, 0.5)
_PRIOR_STRENGTH = 2.0
_SUREST = 1e-4
_EDGE_SHARE, _SCOPE_SHARE = 0.05, 0.02
_FALL = 12.0
"""What the odds lose for each unit of nearness beyond the edge of the known queries."""
_NEAREST = 1.5  # Further nearness than this above the edge says nothing more.


class Signs(NamedTuple):
    """The two signs that a prediction is right."""

    chance: float
    """Of the answer, by the policy's belief."""
    nearness: float
    """Of the query's nearest example."""


@dataclass(frozen=True)
class Calibration:
    """A logistic regression that turns a prediction's signs into its confidence."""

    kind: Kind
    weights: tuple[float, float, float] = _USUAL
    edge: float = 0.0
    """One known query in twenty has no example nearer than this."""
    scope: float = 0.0
    """The same for one in fifty. A query beyond it is out of scope."""
    rows: int = 0
    """How many it was fitted to."""

    def confidence(self, signs: Signs, voters: int | None = None) -> float:
        """Give the chance that a prediction is right. Few rows or `voters` put a ceiling on it."""
        _, odds, near, beyond = _features(signs, self.edge)
        logit = self.weights[0] + self.weights[1] * odds + self.weights[2] * near - _FALL * beyond
        return min(
            (1 + math.tanh(logit / 2)) / 2, 1 - 1 / (2 + min(self.rows, voters or self.rows))
        )

    @classmethod
    def fitted(
        cls, kind: Kind, signs: Sequence[Signs], right: Sequence[bool], known: Sequence[bool]
    ) -> Self:
        """Fit a calibration to unseen rows.

        One that is not `known` has an answer that the pool lacks.

        No row need be out of scope: confidence falls by a fixed rule beyond the known queries.
        """
        inside = [one.nearness for one, found in zip(signs, known, strict=True) if found]
        edge, scope = np.quantile(inside or [0.0], [_EDGE_SHARE, _SCOPE_SHARE]).tolist()
        table = np.array([_features(one, edge) for one in signs])
        x, offset, weights = table[:, :3], -_FALL * table[:, 3], np.array(_USUAL)
        for _ in range(50):  # Newton's method, damped.
            chances = (1 + np.tanh((x @ weights + offset) / 2)) / 2
            slope = x.T @ (chances - right) + _PRIOR_STRENGTH * (weights - _USUAL)
            curve = x.T * (chances * (1 - chances)) @ x + _PRIOR_STRENGTH * np.eye(3)
            free = [0, 1, 2] if weights[2] > 0 or slope[2] < 0 else [0, 1]
            weights[free] -= np.linalg.solve(curve[np.ix_(free, free)], slope[free]).clip(-0.3, 0.3)
            weights[2] = max(0.0, weights[2])  # A nearer example is never a reason for doubt.
        a, b, c = weights.round(4).tolist()
        return cls(kind, (a, max(b, 0.01), c), round(edge, 4), round(scope, 4), len(signs))


def _features(signs: Signs, edge: float) -> tuple[float, float, float, float]:
    odds = math.log((signs.chance + _SUREST) / (max(0.0, 1 - signs.chance) + _SUREST))
    above = signs.nearness - edge
    return 1.0, odds, min(above, _NEAREST), max(0.0, -above)
