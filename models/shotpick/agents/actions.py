"""Predicts an agent's next action: the tools that it calls, or none for a reply."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shotpick.agents.situation import BUCKETS, signs_of
from shotpick.conversations.turns import Message
from shotpick.runtime.arrays import Floats

FILE = "actions.npz"
Action = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class ActionModel:
    """Predicts an agent's next action, by a logistic regression on the conversation so far."""

    actions: list[Action]
    weights: Floats
    """A column for each action. A row for each bucket of signs, and then for each dimension."""

    def chances(self, turns: Sequence[Message], query: Floats) -> dict[Action, float]:
        """Give each action's chance to come next, likeliest first."""
        logits = self.weights[signs_of(turns)].sum(0) + query @ self.weights[BUCKETS:]
        odds = np.exp(logits - logits.max())
        return {self.actions[i]: float(odds[i] / odds.sum()) for i in np.argsort(-odds).tolist()}

    def stored(self) -> bytes:
        names = np.array([",".join(action) for action in self.actions])
        half = self.weights.astype(np.float16)
        np.savez(file := io.BytesIO(), actions=names, weights=half)
        return file.getvalue()

    @classmethod
    def restored(cls, content: bytes) -> Self:
        arrays = np.load(io.BytesIO(content))
        actions = [tuple(filter(None, names.split(","))) for names in arrays["actions"].tolist()]
        return cls(actions, arrays["weights"].astype(np.float32))
