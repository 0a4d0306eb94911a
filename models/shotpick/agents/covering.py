"""The policy that picks episodes: it covers the calls that it expects, and then stops."""

import numpy as np

from shotpick.runtime.arrays import Floats
from shotpick.selecting.features import Features, PlainFeatures
from shotpick.selecting.policy import CLOSED, Candidates, PolicySpec, Steps

_POWER = 3.0
"""A past conversation's vote falls with this power of its request's cosine distance."""
_NEARNESS, _TOKENS = 0.1, 1e-4
"""What a unit of nearness and a token count for, beside the expected F1."""
_LEAST_GAIN = 0.03


class CoveringPolicy:
    """Picks episodes that cover the tools that similar conversations called. It is untrained.

    Each pick is the episode that most raises the expected F1 between the tools that are shown and
    those that will be called. A query is a vector, followed by a mark for each tool shown so far.
    """

    def __init__(self, dimension: int) -> None:
        self.spec = PolicySpec("episodes", (dimension,), candidates=16, targets=1)
        self.features: Features = PlainFeatures()

    def keys(self, inputs: Floats, outputs: Floats, features: Floats) -> Floats:
        return inputs

    def read(self, queries: Floats) -> tuple[Floats, Floats]:
        size = self.spec.key_size
        return np.ascontiguousarray(queries[:, :size]), queries[:, size:]

    def steps(self, memory: Floats, candidates: Candidates, least: int, most: int) -> Steps:
        tools, near = candidates.described[..., self.spec.key_size :], candidates.nearness[..., 0]
        near, bias = near - near.max(1, keepdims=True), candidates.bias[..., 0].copy()
        shares = np.exp(_POWER * near)
        shares /= shares.sum(1, keepdims=True)
        leaning = _NEARNESS * np.maximum(near, -10) - _TOKENS * candidates.tokens[..., 0]

        def expected_f1(shown: Floats) -> Floats:
            sizes = shown.sum(2)[..., None] + tools.sum(2)[:, None]
            found: Floats = (2 * (shown @ tools.swapaxes(1, 2)) / sizes) @ shares[..., None]
            return found[..., 0]

        each, shown, taken = np.arange(len(memory)), memory[:, None], []
        for _ in range(most):
            gains = expected_f1(np.maximum(shown, tools)) - expected_f1(shown)
            pick = (gains + leaning + bias).argmax(1)
            taken.append((pick, gains[each, pick], 100 * (_LEAST_GAIN - gains[each, pick])))
            bias[each, pick] = CLOSED
            shown = np.maximum(shown, tools[each, pick][:, None])
        picks, scores, stops = (
            np.array(part)[..., None, None] for part in zip(*taken, strict=True)
        )
        return Steps(picks, scores, stops, shares[..., None])
