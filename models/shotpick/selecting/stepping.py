"""Selecting with a policy that aims afresh at every step: kNN, and the papers' own models."""

import math
from collections.abc import Iterable
from itertools import repeat

import numpy as np

from shotpick.pool import Pool
from shotpick.pool.segment import ID
from shotpick.runtime.arrays import Floats, Ints
from shotpick.selecting.policy import PolicySpec, SteppingPolicy
from shotpick.selecting.query_state import QueryState
from shotpick.selecting.sampling import gumbel
from shotpick.selecting.shortlist import ROUNDING, SCAN_ROWS, WIDE
from shotpick.values import fingerprint

FLOATS_PER_BATCH = 1 << 18  # A policy's state grows with its keys, and some keys are matrices.

Scored = tuple[Floats, Floats]
"""Candidates' keys, and their exact scores for the target."""


class SteppingState(QueryState):
    """Picks, step by step, the eligible example nearest each target. Ties go to the lowest id.

    A policy with a temperature draws among the eligible candidates and EOS instead.
    """

    _target: Floats
    _stop: float
    _candidates: Ints
    _scored: Scored | None = None
    _aimed = b""
    needs_search = False
    picked_key: Floats

    def aim(self, target: Floats, stop: float) -> None:
        """Take the policy's next step. Candidates last as long as the target does not move."""
        if self.stop_reason is None and not self._spec.temperature:
            self._weigh_eos(stop, wins=stop > 0)
        if self.stop_reason is None and self._narrow():
            self._aimed = b""
        aimed = target.tobytes()
        self.needs_search = self.stop_reason is None and aimed != self._aimed
        self._target, self._aimed, self._stop = target, aimed, stop

    def offer(self, rows: Ints, scored: Scored | None = None) -> None:
        """Take what the search found."""
        self._candidates, self._scored = rows, scored

    def pick(self) -> None:
        """Take the best example, or stop if none is eligible."""
        if self.stop_reason:
            return
        picked = self._pick_among_candidates(exhaustive=False)
        if not picked and self._constraints.at_most() > SCAN_ROWS:
            self.offer(self._pool.search(self._target[None], WIDE, wide=True)[0])
            self._constraints.searched_widely(self._candidates)
            picked = self._pick_among_candidates(exhaustive=False)
        if not picked:
            eligible = self._constraints.all_eligible()
            self.offer(self._pool.scan(self._target[None], eligible, self._spec.candidates)[0])
            if not self._pick_among_candidates(exhaustive=True):
                self.stop_reason = self._constraints.obstacle()

    def _pick_among_candidates(self, *, exhaustive: bool) -> bool:
        pool = self._pool
        if not self._scored:
            keys = pool.keys(self._candidates)
            self._scored = keys, pool.scores(keys, self._target)
        keys, found = self._scored
        if self._spec.temperature:
            return self._draw(keys, found)
        rows, scores = self._candidates.tolist(), found.tolist()
        order = found.argsort()[::-1].tolist()
        best, tied = -math.inf, []
        for i in order:
            if not scores[i] >= best:  # Written so that NaN ends it too.
                break
            if self._constraints.allows(rows[i]):
                best = scores[i]
                tied.append(i)
        # A candidate as far as the last one fetched may be tied with rows that were left out.
        complete = exhaustive or len(rows) == len(pool.alive)
        if not (tied and (complete or best > scores[order[-1]] + ROUNDING)):
            return False
        i = tied[0] if len(tied) == 1 else min(tied, key=lambda i: pool.example(rows[i]).id)
        if not self.picks:
            self._measure_distance(self._target, keys[i])
        self.picked_key = keys[i]
        self._take(rows[i], best)
        return True

    def _draw(self, keys: Floats, scores: Floats) -> bool:
        """Draw the next pick, or EOS. Return False if no candidate is eligible."""
        rows = self._candidates
        eligible = [i for i, row in enumerate(rows.tolist()) if self._constraints.allows(row)]
        if not eligible:
            return False
        logits = np.append(scores[eligible], self._stop) / self._spec.temperature
        names = np.append(self._pool.facts[ID, rows[eligible]], 0)
        drawn = logits + gumbel(fingerprint([self._request.question_hash, len(self.picks)]), names)
        odds = float(logits[-1] - np.logaddexp.reduce(logits[:-1]))
        self._weigh_eos(odds, wins=bool(drawn[-1] > drawn[:-1].max()))
        if self.stop_reason is None:
            i = eligible[drawn[:-1].argmax()]
            self.picked_key = keys[i]
            self._take(int(rows[i]), float(scores[i]))
        return True


def step_through(
    policy: SteppingPolicy, pool: Pool, queries: Floats, batch: list[SteppingState]
) -> None:
    """Take each state to its end, with one policy call and one search for each step."""
    spec = policy.spec
    targets, stops, memory = policy.start(queries)
    if spec.anchor:
        targets = np.pad(queries, ((0, 0), (0, spec.key_size - queries.shape[1])))
    while True:
        for state, target, stop in zip(batch, targets, stops.tolist(), strict=True):
            state.aim(target, stop)
        if searching := [i for i, state in enumerate(batch) if state.needs_search]:
            found = _search(pool, _rows(targets, searching), spec)
            for i, (rows, scored) in zip(searching, found, strict=True):
                batch[i].offer(rows, scored)
        for state in batch:
            state.pick()
        active = [i for i, state in enumerate(batch) if state.stop_reason is None]
        if not active:
            return
        batch = [batch[i] for i in active]
        picked = np.array([state.picked_key for state in batch])
        targets, stops, memory = policy.advance(_rows(memory, active), picked)


def _search(pool: Pool, targets: Floats, spec: PolicySpec) -> Iterable[tuple[Ints, Scored | None]]:
    lines = pool.search(targets, spec.candidates)
    full = all(len(rows) == spec.candidates for rows in lines)
    if not (full and 1 < len(lines) <= FLOATS_PER_BATCH // (spec.candidates * spec.key_size)):
        return zip(lines, repeat(None))
    # One NumPy call for all: each call makes a server's threads trade the interpreter's lock.
    keys = pool.keys(np.concatenate(lines)).reshape(len(lines), spec.candidates, -1)
    return zip(lines, zip(keys, pool.scores(keys, targets[:, None]), strict=True), strict=True)


def _rows(array: Floats, chosen: list[int]) -> Floats:
    return array if len(chosen) == len(array) else array[chosen]
