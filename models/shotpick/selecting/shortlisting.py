"""Selecting with a policy that searches once, and takes all its steps in one call.

The policy knows only which candidates are open as it begins. If a pick turns out to break a rule,
or the shortlist runs out, a new *round* closes or adds candidates, and goes on from that step.
"""

import numpy as np

from shotpick.limits import MAX_SHOTS
from shotpick.pool import Pool
from shotpick.pool.segment import ID, OUTPUT, TOKENS
from shotpick.runtime.arrays import Floats, Ints
from shotpick.selecting.belief import NOWHERE, Belief, distance, nearness
from shotpick.selecting.policy import CLOSED, FORCED, Candidates, ShortlistingPolicy
from shotpick.selecting.query_state import QueryState
from shotpick.selecting.shortlist import SPARE, shortlist

# Twins would be told apart by rounding, which depends on the batch. This gives ties to the first.
_TIE_BREAKS = -2e-5 * np.arange(4 * MAX_SHOTS, dtype=np.float32)


class ShortlistState(QueryState):
    """Follows the policy's steps for as long as they keep the request's rules."""

    rows: Ints
    """The candidates, in an order that does not depend on how the pool was built."""
    near: Floats
    """Their nearness to the query."""
    bias: Floats | None = None
    """None while every candidate is open."""

    def begin(self, targets: Floats, found: tuple[Floats, Ints]) -> None:
        """Make the first round's shortlist from what the search for the targets found."""
        self._targets, self._found = targets, found
        self._first = self._nearest()
        self._list(self._first)
        if self._constraints.preferences or not self._first:
            self._next_round()

    def follow(self, picks: list[int], scores: list[float], stops: list[float]) -> None:
        """Take the policy's steps, from the first that is new."""
        done, bias = len(self.picks), self.bias
        if bias is not None and bias[picks[done]]:  # Its scores are no numbers.
            picks[done] = int((bias == 0).argmax())
        for step in range(done, min(len(picks), self.wanted_steps[1])):
            place, score, stop = picks[step], scores[step], stops[step]
            row = self.rows.item(place)
            if (bias is not None and bias[place]) or not self._constraints.allows(row):
                break
            if stop > 0 and len(self.picks) >= self.min_shots and self._constraints.preferences:
                self._constraints.preferences = []  # Another example may still be worth showing.
                self._constraints.prefer()
                break
            self._weigh_eos(stop, wins=stop > 0)
            if self.stop_reason:
                return
            if not self.picks and self._spec.input_width:
                self._measure_distance(self._targets[0], self._pool.keys(np.array([row]))[0])
            elif not self.picks:
                self.distance = distance(self.near.item(place))
            self._take(row, score)
            if self.stop_reason:
                return
        self._next_round()

    @property
    def wanted_steps(self) -> tuple[int, int]:
        """In this round: the picks before which the policy may not stop, and its most steps."""
        return max(len(self.picks), self.min_shots), max(1, min(self.max_shots, len(self.rows)))

    def _next_round(self) -> None:
        if self.stop_reason:
            return
        narrowed, picked = self._narrow(), [row for row, _ in self.picks]
        if narrowed or not self._constraints.allow(self.rows).any():
            self._list([*self._first, *picked, *self._nearest()])
        if not (allowed := self._constraints.allow(self.rows)).any():
            self.stop_reason = self._constraints.obstacle()
            return
        self.bias = np.where(allowed, np.float32(0), np.float32(CLOSED))
        places = {row: place for place, row in enumerate(self.rows.tolist())}
        self.bias[[places[row] for row in picked]] = FORCED * np.arange(len(picked), 0, -1)

    def _nearest(self) -> list[int]:
        size = self._spec.candidates
        return shortlist(self._pool, self._targets, self._found, self._constraints, size)

    def _list(self, rows: list[int]) -> None:
        distinct = np.array([*{*rows}], np.int64)
        self.rows = distinct[self._pool.facts[ID].take(distinct).argsort()]


def run_rounds(
    policy: ShortlistingPolicy, pool: Pool, queries: Floats, batch: list[ShortlistState]
) -> None:
    """Take each state to its end: usually with one search and two policy calls for them all."""
    spec = policy.spec
    targets, memory = policy.read(queries)
    targets = targets.reshape(len(batch), spec.targets, -1)
    scores, rows = pool.ranked(targets.reshape(-1, spec.key_size), spec.candidates + SPARE)
    for i, state in enumerate(batch):
        own = slice(i * spec.targets, (i + 1) * spec.targets)
        state.begin(targets[i], (scores[own], rows[own]))
    vectors = queries[:, : pool.base.vectors.shape[1]]
    # A query that wants no examples still takes one step, for the policy's belief.
    active = [i for i, state in enumerate(batch) if len(state.rows)]
    while active:
        if len(active) < len(batch):
            batch, memory, vectors = [batch[i] for i in active], memory[active], vectors[active]
        candidates = _candidates(pool, vectors, batch)
        least, most = map(max, zip(*[state.wanted_steps for state in batch], strict=True))
        taken = policy.steps(memory, candidates, least, most)
        picks, found, stops = [part[:, :, 0, 0].T.tolist() for part in taken[:3]]
        for i, state in enumerate(batch):
            size = len(state.rows)
            state.near = candidates.nearness[i, :size, 0]
            state.belief = state.belief or Belief(state.rows, state.near, taken.shares[i, :size, 0])
            if not state.stop_reason:
                state.follow(picks[i], found[i], stops[i])
        active = [i for i, state in enumerate(batch) if not state.stop_reason]


def _candidates(pool: Pool, vectors: Floats, batch: list[ShortlistState]) -> Candidates:
    """Lay the batch's shortlists side by side. A short one is padded with its first row."""
    width = max([len(state.rows) for state in batch])
    shape = len(batch), width, -1
    rows, bias = np.empty(shape[:2], np.int64), np.empty(shape[:2], np.float32)
    for i, state in enumerate(batch):
        size = len(state.rows)
        rows[i, :size] = state.rows
        bias[i, :size] = (
            _TIE_BREAKS[:size] if state.bias is None else _TIE_BREAKS[:size] + state.bias
        )
        if size < width:
            rows[i, size:], bias[i, size:] = state.rows[0], 2 * CLOSED
    flat, column = rows.ravel(), rows[..., None]
    near = nearness(np.vecdot(pool.vectors(flat).reshape(shape), vectors[:, None]))[..., None]
    if len(batch) > 1:
        near[bias == 2 * CLOSED] = NOWHERE
    answers, tokens = pool.facts[OUTPUT].take(column), pool.facts[TOKENS].take(column)
    described = pool.described(flat).reshape(shape)
    return Candidates(described, near, answers, tokens.astype(np.float32), bias[..., None])
