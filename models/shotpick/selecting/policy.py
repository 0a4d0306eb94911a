"""What the loop needs from a policy, and the two policies that bundles hold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from shotpick.runtime.arrays import Floats
from shotpick.runtime.device import Device, open_graph
from shotpick.selecting.features import Features, PlainFeatures, features_in

Metric = Literal["l2", "inner_product"]


@dataclass(frozen=True)
class PolicySpec:
    """Everything that differs between methods, as a manifest declares it."""

    method: str
    key_shape: tuple[int, ...]
    metric: Metric = "l2"
    anchor: bool = False
    """The first pick is the query's nearest neighbour, by the first row of the keys."""
    order: Literal["picked", "reversed"] = "picked"
    """`reversed` puts the first pick last, next to the query."""
    candidates: int = 32
    """How many keys one search fetches for exact scoring."""
    temperature: float = 0.0
    """Above zero, the pick or EOS is drawn from a softmax of their scores, seeded by the query."""

    targets: int = 0
    """Above zero, the policy has `score`, and gives this many targets to fetch candidates for."""
    input_width: int | None = None
    """How much of a key stands for the input. Default: its first row."""

    @cached_property
    def key_size(self) -> int:
        return math.prod(self.key_shape)


class State(NamedTuple):
    """A policy's state for a batch of queries, one row each."""

    target: Floats
    """Where in key space the next example should be."""
    stop: Floats
    """The logit of EOS: above zero, the policy ends the sequence.

    For a policy that samples, it is EOS's score, on the scale of the examples' scores.
    """
    memory: Floats
    """Whatever else the policy carries between steps."""


class Policy(Protocol):
    """An auto-regressive selector. Rows of a batch must not influence each other."""

    spec: PolicySpec
    features: Features

    def keys(self, inputs: Floats, outputs: Floats, features: Floats) -> Floats:
        """Make flattened keys, from examples' embedded inputs and outputs and their features."""

    def start(self, queries: Floats) -> State:
        """Return the state before the first pick."""

    def advance(self, memory: Floats, picked: Floats) -> State:
        """Return the state after the examples with the keys `picked` were chosen."""


class ScoringPolicy(Policy, Protocol):
    """A policy that ranks candidates itself. Each key that it is given ends in its features."""

    def score(self, memory: Floats, candidates: Floats) -> Floats:
        """Score each candidate, for one row of memory."""


class KnnPolicy:
    """Nearest neighbours, nearest last: the target stays on the query, and it never stops."""

    def __init__(self, dimension: int) -> None:
        self.spec = PolicySpec("knn", (dimension,), order="reversed")
        self.features: Features = PlainFeatures()

    def keys(self, inputs: Floats, outputs: Floats, features: Floats) -> Floats:
        return inputs

    def start(self, queries: Floats) -> State:
        return State(queries, np.full(len(queries), -np.inf, np.float32), queries)

    def advance(self, memory: Floats, picked: Floats) -> State:
        return self.start(memory)


class OnnxPolicy:
    """A trained policy: one ONNX graph for each method of `Policy`."""

    GRAPHS = ("policy_keys.onnx", "policy_start.onnx", "policy_advance.onnx")
    SCORE = "policy_score.onnx"
    UNROLLED = "policy_unrolled.onnx"

    def __init__(self, spec: PolicySpec, graphs: Mapping[str, bytes], device: Device) -> None:
        self.spec = spec
        self.sessions = [open_graph(graphs[name], device) for name in self.GRAPHS]
        self._keys, self._start, self._advance = self.sessions
        # A GPU would be sent the pool's keys with every call.
        unrolled = graphs.get(self.UNROLLED) if device == "cpu" else None
        self.unrolled = open_graph(unrolled, device) if unrolled else None
        self.features = features_in(graphs)
        if spec.targets:
            self._score = open_graph(graphs[self.SCORE], device)
            self.sessions.append(self._score)

    def keys(self, inputs: Floats, outputs: Floats, features: Floats) -> Floats:
        given = {"inputs": inputs, "outputs": outputs, "features": features}
        feed = {item.name: given[item.name] for item in self._keys.get_inputs()}
        keys: Floats = self._keys.run(None, feed)[0]
        return keys

    def start(self, queries: Floats) -> State:
        return State(*self._start.run(State._fields, {"queries": queries}))

    def advance(self, memory: Floats, picked: Floats) -> State:
        return State(*self._advance.run(State._fields, {"previous": memory, "picked": picked}))

    def score(self, memory: Floats, candidates: Floats) -> Floats:
        feed = {"memory": memory[None], "candidates": candidates[None]}
        scores: Floats = self._score.run(None, feed)[0][0]
        return scores
