"""One query's way through the loop: its candidates, its picks, and why it ended."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest

import numpy as np

from shotpick.pool import Pool
from shotpick.pool.segment import ID, TOKENS
from shotpick.runtime.arrays import Floats, Ints
from shotpick.schema.request import Request
from shotpick.schema.selection import Step, StopReason
from shotpick.schema.values import fingerprint
from shotpick.selecting.constraints import Constraints
from shotpick.selecting.policy import PolicySpec
from shotpick.selecting.sampling import gumbel
from shotpick.selecting.shortlist import shortlist
from shotpick.steps.steering import Steering

_SCAN_ROWS = 16_384  # With more eligible rows than this, a wide search is tried before a scan.
_WIDE = 1024
_SURE = 20.0  # The logit of a stop that the plan of actions decides.
_ROUNDING = 1e-5  # FAISS and exact scoring may order keys differently within this.
_LOWEST = np.finfo(np.float32).min  # In place of a score that is no number.
_NO_ROWS: Ints = np.empty(0, np.int64)

Scored = tuple[Floats, Floats]
"""Candidates' keys, and their exact scores for the target."""
Scoring = Callable[[Floats], Floats]
"""A policy's scores for candidates, at this point of one query."""


class QueryState:
    """Picks, step by step, the eligible example nearest each target. Ties go to the lowest id.

    A policy with a temperature draws among the eligible candidates and EOS instead.
    """

    _target: Floats
    _stop: float
    picked_key: Floats

    def __init__(
        self,
        request: Request,
        pool: Pool,
        spec: PolicySpec,
        trained_shots: int,
        query: Floats | None = None,
        pinned: Sequence[int] = (),
        steering: Steering | None = None,
    ) -> None:
        self._pool = pool
        self._spec = spec
        self._constraints = Constraints(
            request, pool, query, steering.allowed if steering else None
        )
        self._steering = steering
        self.pinned = self._constraints.pin(pinned) if pinned else []
        self._min_shots = max(
            request.min_shots, int(spec.anchor), len(steering.plan if steering else ())
        )
        self._max_shots = request.max_shots
        if self._max_shots is None:
            self._max_shots = max(trained_shots, request.min_shots)
        self._seed = request.question_hash if spec.temperature else 0
        self._aimed = b""
        self._candidates = _NO_ROWS
        self._scored: Scored | None = None
        self.needs_search = False
        self.picks: list[tuple[int, float]] = []
        self._stop_logits: list[float] = []
        self.distance: float | None = None
        self.stop_reason: StopReason | None = None if self._max_shots else "max_shots"

    @property
    def tokens(self) -> int:
        return self._constraints.tokens

    @property
    def shown(self) -> list[tuple[int, float]]:
        """Rows and their scores in prompt order."""
        return self.picks[::-1] if self._spec.order == "reversed" else self.picks

    def steps(self) -> list[Step]:
        """Return each decision that was taken. The last may have picked nothing."""
        steps, tokens = [], int(self._pool.facts[TOKENS, self.pinned].sum())
        for logit, pick in zip_longest(self._stop_logits, self.picks):
            tokens += int(self._pool.facts[TOKENS, pick[0]]) if pick else 0
            steps.append(
                Step(
                    stop_probability=round((1 + math.tanh(logit / 2)) / 2, 4),
                    id=self._pool.example(pick[0]).id if pick else None,
                    score=round(pick[1], 4) if pick else None,
                    demo_tokens=tokens,
                )
            )
        return steps

    def aim(self, target: Floats, stop: float) -> None:
        """Take the policy's next step. Candidates last as long as the target does not move."""
        if self._steering and self._steering.ends_with_plan:
            stop = _SURE if len(self.picks) >= len(self._steering.plan) else -_SURE
        if self.stop_reason is None and not self._spec.temperature:
            self._weigh_eos(stop, wins=stop > 0)
        if self.stop_reason is None and self._steering and self._steering.table:
            self._constraints.prefer(self._steering.preferred([row for row, _ in self.picks]))
            self._aimed = b""
        aimed = target.tobytes()
        self.needs_search = self.stop_reason is None and aimed != self._aimed
        self._target, self._aimed, self._stop = target, aimed, stop

    def _weigh_eos(self, logit: float, *, wins: bool) -> None:
        self._stop_logits.append(logit)
        if wins and len(self.picks) >= self._min_shots:
            self.stop_reason = "eos"

    def offer(self, rows: Ints, scored: Scored | None = None) -> None:
        """Take what the search found."""
        self._candidates, self._scored = rows, scored

    def pick(self, score: Scoring | None = None) -> None:
        """Take the best example, or stop if none is eligible."""
        if self.stop_reason:
            return
        picked = self._pick_among_candidates(exhaustive=False)
        if not picked and self._constraints.at_most() > _SCAN_ROWS:
            self.offer(self._pool.search(self._target[None], _WIDE, wide=True)[0])
            picked = self._pick_among_candidates(exhaustive=False)
        if not picked:
            eligible = self._constraints.all_eligible()
            self.offer(self._pool.scan(self._target, eligible, self._spec.candidates))
            if not self._pick_among_candidates(exhaustive=True):
                self.stop_reason = self._constraints.obstacle()

    def take_if_eligible(self, row: int, key: Floats, score: float) -> bool:
        """Pick a row that is known to be the nearest."""
        if eligible := self._constraints.allows(row):
            self._measure_distance(key)
            self._take(row, key, score)
        return eligible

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
        if not (tied and (complete or best > scores[order[-1]] + _ROUNDING)):
            return False
        i = tied[0] if len(tied) == 1 else min(tied, key=lambda i: pool.example(rows[i]).id)
        self._measure_distance(keys[i])
        self._take(rows[i], keys[i], best)
        return True

    def _measure_distance(self, key: Floats) -> None:
        if not self.picks:
            width = self._spec.input_width or self._spec.key_shape[-1]
            a, b = self._target[:width], key[:width]
            self.distance = max(0.0, 1 - float(a @ b) / (float((a @ a) * (b @ b)) ** 0.5 or 1))

    def _draw(self, keys: Floats, scores: Floats) -> bool:
        """Draw the next pick, or EOS. Return False if no candidate is eligible."""
        rows = self._candidates
        eligible = [i for i, row in enumerate(rows.tolist()) if self._constraints.allows(row)]
        if not eligible:
            return False
        logits = np.append(scores[eligible], self._stop) / self._spec.temperature
        names = np.append(self._pool.facts[ID, rows[eligible]], 0)
        drawn = logits + gumbel(fingerprint([self._seed, len(self.picks)]), names)
        odds = float(logits[-1] - np.logaddexp.reduce(logits[:-1]))
        self._weigh_eos(odds, wins=bool(drawn[-1] > drawn[:-1].max()))
        if self.stop_reason is None:
            i = eligible[drawn[:-1].argmax()]
            self._take(int(rows[i]), keys[i], float(scores[i]))
        return True

    def _take(self, row: int, key: Floats, score: float) -> None:
        self.picks.append((row, score))
        self.picked_key = key
        self._constraints.take(row)
        if len(self.picks) == self._max_shots:
            self.stop_reason = "max_shots"


class ScoredQueryState(QueryState):
    """Picks the candidate that the policy scores highest."""

    _described: Floats

    def offer(self, rows: Ints, scored: Scored | None = None) -> None:
        """Take what the search found. `rows` has a line for each of the policy's targets."""
        targets, found = self._target.reshape(len(rows), -1), [line[line >= 0] for line in rows]
        rows = shortlist(self._pool, targets, found, self._constraints, self._spec.candidates)
        self._candidates, self._described = rows, self._pool.described(rows)

    def pick(self, score: Scoring | None = None) -> None:
        if self.stop_reason or not score:
            return
        if not (eligible := self._constraints.allow(self._candidates)).any():
            self.offer(np.empty((self._spec.targets, 0), np.int64))
            eligible = np.ones(len(self._candidates), np.bool_)
        if not eligible.any():
            self.stop_reason = self._constraints.obstacle()
            return
        scores = np.where(eligible, np.fmax(score(self._described), _LOWEST), -np.inf)
        tied = np.flatnonzero(scores >= scores.max() - _ROUNDING).tolist()
        i = tied[0] if len(tied) == 1 else min(tied, key=self._id_of_candidate)
        self._measure_distance(self._described[i])
        self._take(int(self._candidates[i]), self._described[i], float(scores[i]))

    def _id_of_candidate(self, place: int) -> str:
        return self._pool.example(int(self._candidates[place])).id
