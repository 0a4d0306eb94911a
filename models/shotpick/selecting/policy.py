"""What the loop needs from a policy, and nearest neighbours as one.

A *stepping* policy names a target for each pick, and the pool is searched again for each. A
*shortlisting* policy names all its targets at once, and takes every step among what they find.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from shotpick.runtime.arrays import Floats, Ints, Metric
from shotpick.selecting.features import Features, PlainFeatures

CLOSED = -1e9
"""The bias of a candidate that may not be picked."""
FORCED = 1e5
"""Multiples of it are the bias of earlier picks, which the policy then makes again, in order."""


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
    """How many rows are fetched for each target."""
    temperature: float = 0.0
    """Above zero, the pick or EOS is drawn from a softmax of their scores, seeded by the query."""

    targets: int = 0
    """Above zero, the policy shortlists, with this many targets."""
    input_width: int | None = None
    """How much of a key stands for the input, where `pool_distance` is measured between keys."""

    @cached_property
    def key_size(self) -> int:
        return math.prod(self.key_shape)


class State(NamedTuple):
    """A stepping policy's state for a batch of queries, one row each."""

    target: Floats
    """Where in key space the next example should be."""
    stop: Floats
    """The logit of EOS: above zero, the policy ends the sequence.

    For a policy that samples, it is EOS's score, on the scale of the examples' scores.
    """
    memory: Floats
    """Whatever else the policy carries between steps."""


class Candidates(NamedTuple):
    """The shortlists of B queries, padded to M rows. All but the first are columns (B, M, 1)."""

    described: Floats
    """(B, M, width): each key, followed by its example's stored features."""
    nearness: Floats
    """Of each input to the query; see `belief.nearness`. Padding is infinitely far."""
    answers: Ints
    """Equal for examples with the same output."""
    tokens: Floats
    bias: Floats
    """About 0 for a candidate that may be picked, `CLOSED`, or a multiple of `FORCED`."""


class Steps(NamedTuple):
    """T steps over the shortlists of B queries. The first three have the shape (T, B, 1, 1)."""

    picks: Ints
    """Places in the shortlist."""
    scores: Floats
    stops: Floats
    """The logit of ending the sequence before the pick."""
    shares: Floats
    """(B, M, 1): the policy's belief. An answer's chance is the sum of its examples' shares."""


class Policy(Protocol):
    """An auto-regressive selector. Rows of a batch must not influence each other."""

    spec: PolicySpec
    features: Features

    def keys(self, inputs: Floats, outputs: Floats, features: Floats) -> Floats:
        """Make flattened keys, from examples' embedded inputs and outputs and their features."""


class SteppingPolicy(Policy, Protocol):
    """A policy that names a new target for each pick."""

    def start(self, queries: Floats) -> State:
        """Return the state before the first pick."""

    def advance(self, memory: Floats, picked: Floats) -> State:
        """Return the state after the examples with the keys `picked` were chosen."""


class ShortlistingPolicy(Policy, Protocol):
    """A policy that searches once, and takes all its steps among what it found."""

    def read(self, queries: Floats) -> tuple[Floats, Floats]:
        """Return each query's targets, side by side, and what `steps` must know of it."""

    def steps(self, memory: Floats, candidates: Candidates, least: int, most: int) -> Steps:
        """Take up to `most` steps. It ends where every query stops with at least `least` picks."""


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
