"""What a request's examples come from: the pool's own rows, or an agent's episodes."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from shotpick.agents.covering import CoveringPolicy
from shotpick.agents.episodes import Episodes
from shotpick.choosing.queries import EmbeddedQuery
from shotpick.choosing.topic import names_topic
from shotpick.model import LoadedModel
from shotpick.pool import Pool
from shotpick.pool.segment import ID, TOKENS
from shotpick.prompts.blocks import REFERENCE_BITS
from shotpick.prompts.contexts import grouped
from shotpick.runtime.arrays import Floats, Ints, Mask
from shotpick.schema.examples import Example
from shotpick.schema.request import Request
from shotpick.schema.selection import (
    Demonstration,
    Step,
    StopReason,
    as_example,
    trusted_demonstration,
)
from shotpick.selecting.belief import Belief
from shotpick.selecting.policy import KnnPolicy, Policy
from shotpick.selecting.query_state import QueryState

_SAME_TOPIC = 0.5
"""Two turns with this cosine are about the same thing."""
_UNRELATED = ("Hello there.", "Thank you, that is all.", "Yes, please go ahead.", "What is 2 + 2?")
_RELEVANT, _NEW_TASK = 0.4, 0.85
"""How near an episode must be: from 0, as to unrelated text, to 1, as episodes to each other."""
_SAMPLE, _EPISODES = 256, 2
_KEPT_ROWS, _KEPT_BYTES = 10_000, 2000


@dataclass(frozen=True, eq=False)
class Source:
    """A pool with the policy that picks from it."""

    model: LoadedModel
    pool: Pool
    policy: Policy
    shots: int
    pinned: Sequence[int] = ()

    def queries(self, asked: Sequence["Wanted"]) -> Floats:
        """Turn embedded queries into the input of this source's policy."""
        vectors = np.array([one.query.vector for one in asked])
        return self.policy.features.of_queries(vectors, [one.query.text for one in asked])

    def shown(self, row: int) -> Example:
        """Return a row's example as a prompt shows it."""
        return self.model.template.shown(self.pool.example(row))

    def written(self, row: int) -> tuple[bytes, str]:
        """Write a row as JSON and as prompt text. For the bundle's own rows, that is done once."""
        base = self.pool.base
        if found := base.written.get(row):
            return found
        example = self.shown(row)
        found = to_json(example), self.model.template.demonstration(example)
        if row < len(base.keys) and len(found[0]) <= _KEPT_BYTES:
            if len(base.written) >= _KEPT_ROWS:
                base.written.clear()
            base.written[row] = found
        return found

    def rows_noted(self, references: Sequence[int]) -> Ints:
        """Find the rows that a caller's messages hold already."""
        return np.flatnonzero(np.isin(self.pool.facts[ID] & REFERENCE_BITS, references))

    def resembles(self, query: EmbeddedQuery) -> bool:
        """Tell whether a query is of the kind that the pool has examples for."""
        return len(self.pool) < 2 or bool(names_topic(self.pool, query.vector[None])[0])

    def is_new_topic(self, query: EmbeddedQuery, earlier: Sequence[EmbeddedQuery]) -> bool:
        """Tell whether a later turn asks for something that the earlier ones did not."""
        differs = all(query.vector @ one.vector < _SAME_TOPIC for one in earlier)
        return differs and self.resembles(query)


@dataclass(frozen=True, eq=False, kw_only=True)
class EpisodeSource(Source):
    """An agent's episodes, with the policy that covers the expected calls."""

    episodes: Episodes

    @classmethod
    def of(cls, model: LoadedModel, episodes: Episodes, pinned: Sequence[int]) -> "EpisodeSource":
        size = model.encoder.dimension
        policy = KnnPolicy(size) if model.baseline else CoveringPolicy(size)
        return cls(model, episodes.pool, policy, _EPISODES, pinned, episodes=episodes)

    def queries(self, asked: Sequence["Wanted"]) -> Floats:
        vectors, marks = np.array([one.query.vector for one in asked]), self.pool.base.features
        if self.model.baseline:
            return vectors
        return np.hstack([vectors, [marks[[*one.shown]].max(0, initial=0) for one in asked]])

    def shown(self, row: int) -> Example:
        return self.pool.example(row).model_copy(update={"input": ""})

    def resembles(self, query: EmbeddedQuery) -> bool:
        return self.model.baseline or self._nearness(query) >= _RELEVANT

    def is_new_topic(self, query: EmbeddedQuery, earlier: Sequence[EmbeddedQuery]) -> bool:
        differs = all(query.vector @ one.vector < _SAME_TOPIC for one in earlier)
        return not self.model.baseline and differs and self._nearness(query) >= _NEW_TASK

    def _nearness(self, query: EmbeddedQuery) -> float:
        if not len(self.pool):
            return 0.0
        low, high = self._scale
        return float(((self.pool.base.vectors @ query.vector).max() - low) / (high - low))

    @cached_property
    def _scale(self) -> tuple[float, float]:
        """Measure the episodes' typical cosine with unrelated text, and with each other."""
        vectors = self.pool.base.vectors
        low = float((self.model.turns.vectors(_UNRELATED) @ vectors.T).mean())
        others = np.sort(vectors[:: 1 + len(vectors) // _SAMPLE] @ vectors.T)[:, -2:]
        return low, max(float(np.median(others[:, 0])), (1 + low) / 2)


class Wanted(NamedTuple):
    """One run of the loop that a request needs."""

    source: Source
    query: EmbeddedQuery
    request: Request
    allowed: Mask | None = None
    shown: Sequence[int] = ()
    """The rows that the conversation has got so far. If there are any, none is pinned again."""


class Shot(NamedTuple):
    """One chosen row."""

    row: int
    score: float = 0.0
    turn: int | None = None
    pinned: bool = False


@dataclass
class Choice:
    """The examples that one request gets, in prompt order."""

    source: Source
    shots: list[Shot] = field(default_factory=list)
    stop_reason: StopReason = "eos"
    distance: float | None = None
    belief: Belief | None = None
    """What the policy believed about the request's last turn, where it read that one."""
    states: list[QueryState] = field(default_factory=list)

    @property
    def rows(self) -> list[int]:
        return [shot.row for shot in self.shots]

    @property
    def tokens(self) -> int:
        facts = self.source.pool.facts
        return sum([facts.item(TOKENS, shot.row) for shot in self.shots])

    def take(self, state: QueryState, turn: int | None = None) -> None:
        """Add what one run of the loop picked."""
        self.shots += [Shot(row, 0.0, turn, pinned=True) for row in state.pinned]
        self.shots += [Shot(row, score, turn) for row, score in state.shown]
        self.stop_reason = state.stop_reason or "eos"
        self.distance = state.distance if self.distance is None else self.distance
        self.states.append(state)

    def demonstrations(self, context: str | None) -> tuple[list[Demonstration], str | None]:
        """Write the shots as a prompt shows them. Those with one context stand together.

        Where no shot has a context, the text of them all comes too.
        """
        shown, texts, has_context = [], [], False
        for row, score, turn, pinned in self.shots:
            stored, text = self.source.written(row)
            fields = from_json(stored)  # Each caller gets its own, and may change it.
            has_context |= "context" in fields
            fields |= {"score": round(score, 4), "turn": turn, "pinned": pinned or None}
            shown.append(trusted_demonstration(fields))
            texts.append(text)
        if not has_context:
            return shown, None if isinstance(self.source, EpisodeSource) else "".join(texts)
        shown = [shown[place] for place in grouped([*map(as_example, shown)], context)]
        return sorted(shown, key=lambda one: (one.turn or 0, not one.pinned)), None

    def steps(self) -> list[Step]:
        """List the policy's decisions, for an explanation."""
        return [step for state in self.states for step in state.steps()]


Choosing = Generator[Wanted, QueryState, None]
"""Fills a `Choice`. It yields each run of the loop that it needs, so that runs can be batched."""
