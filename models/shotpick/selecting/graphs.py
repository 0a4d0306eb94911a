"""Trained policies, as the ONNX graphs of a bundle.

They always run on the CPU: a step is less work than a copy to a GPU.
"""

from collections.abc import Mapping

import numpy as np

from shotpick.runtime.arrays import Floats
from shotpick.runtime.device import open_graph
from shotpick.selecting.features import features_in
from shotpick.selecting.policy import CLOSED, Candidates, Policy, PolicySpec, State, Steps

KEYS, START = "policy_keys.onnx", "policy_start.onnx"
ADVANCE, STEPS, SCORE = "policy_advance.onnx", "policy_steps.onnx", "policy_score.onnx"
_KEYS_AT_ONCE = 1024


def open_policy(spec: PolicySpec, files: Mapping[str, bytes]) -> Policy:
    if STEPS in files:
        return OnnxShortlisting(spec, files)
    return OnnxScoring(spec, files) if SCORE in files else OnnxStepping(spec, files)


class OnnxPolicy:
    """A trained policy that runs as ONNX graphs."""

    def __init__(self, spec: PolicySpec, files: Mapping[str, bytes]) -> None:
        self.spec, self.features = spec, features_in(files)
        self._keys, self._start = open_graph(files[KEYS]), open_graph(files[START])

    def keys(self, inputs: Floats, outputs: Floats, features: Floats) -> Floats:
        given = {"inputs": inputs, "outputs": outputs, "features": features}
        feed = {item.name: given[item.name] for item in self._keys.get_inputs()}
        starts = range(0, max(1, len(inputs)), _KEYS_AT_ONCE)
        parts = (
            {name: rows[at : at + _KEYS_AT_ONCE] for name, rows in feed.items()} for at in starts
        )
        return np.concatenate([self._keys.run(None, part)[0] for part in parts])

    def read(self, queries: Floats) -> tuple[Floats, Floats]:
        targets, memory = self._start.run(["target", "memory"], {"queries": queries})
        return targets, memory


class OnnxShortlisting(OnnxPolicy):
    """Runs a default policy. One call takes every step, for a whole batch."""

    def __init__(self, spec: PolicySpec, files: Mapping[str, bytes]) -> None:
        super().__init__(spec, files)
        self._steps = open_graph(files[STEPS])

    def steps(self, memory: Floats, candidates: Candidates, least: int, most: int) -> Steps:
        feed = {"memory": memory, "least": np.array(least), "most": np.array(most)}
        feed |= zip(Candidates._fields, candidates, strict=True)
        return Steps(*self._steps.run(Steps._fields, feed))


class OnnxStepping(OnnxPolicy):
    """Runs a paper's policy, or the aiming policy of bundle formats 1 and 2."""

    def __init__(self, spec: PolicySpec, files: Mapping[str, bytes]) -> None:
        super().__init__(spec, files)
        self._advance = open_graph(files[ADVANCE])

    def start(self, queries: Floats) -> State:
        return State(*self._start.run(State._fields, {"queries": queries}))

    def advance(self, memory: Floats, picked: Floats) -> State:
        return State(*self._advance.run(State._fields, {"previous": memory, "picked": picked}))


class OnnxScoring(OnnxStepping):
    """Runs the composing policy of bundle format 2, one step at a time."""

    def __init__(self, spec: PolicySpec, files: Mapping[str, bytes]) -> None:
        super().__init__(spec, files)
        self._score = open_graph(files[SCORE])

    def steps(self, memory: Floats, candidates: Candidates, least: int, most: int) -> Steps:
        described, bias = candidates.described, candidates.bias[..., 0].round()
        each, stops, taken = np.arange(len(memory)), np.full(len(memory), -4, np.float32), []
        for _ in range(most):
            scores = self._score.run(None, {"memory": memory, "candidates": described})[0]
            pick = (scores + bias).argmax(1)
            taken.append((pick, scores[each, pick], stops))
            bias[each, pick] = CLOSED
            _, stops, memory = self.advance(memory, described[each, pick])
        picks, found, ends = (np.array(part)[..., None, None] for part in zip(*taken, strict=True))
        return Steps(picks, found, ends, np.zeros_like(candidates.bias))
