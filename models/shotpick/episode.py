"""One query's way through the loop: its candidates, its picks, and why it ended."""

import numpy as np

from shotpick.arrays import Floats, Ints
from shotpick.constraints import Constraints
from shotpick.policy import PolicySpec
from shotpick.pool import Pool
from shotpick.request import Request
from shotpick.selection import StopReason

_SCAN_ROWS = 16_384
_ROUNDING = 1e-5  # FAISS and exact scoring may order keys differently within this.


class Episode:
    """Picks, step by step, the eligible example nearest each target. Ties go to the lowest id."""

    def __init__(self, request: Request, pool: Pool, spec: PolicySpec, trained_shots: int) -> None:
        self._pool = pool
        self._spec = spec
        self._constraints = Constraints(request, pool)
        self._min_shots = max(request.min_shots, int(spec.anchor))
        self._max_shots = request.max_shots
        if self._max_shots is None:
            self._max_shots = max(trained_shots, request.min_shots)
        self._searched: Floats | None = None
        self._candidates: Ints = np.empty(0, np.int64)
        self.picks: list[tuple[int, float]] = []
        self.distance: float | None = None
        self.stop_reason: StopReason | None = None if self._max_shots else "max_shots"

    @property
    def tokens(self) -> int:
        return self._constraints.tokens

    @property
    def shown(self) -> list[tuple[int, float]]:
        """Rows and their scores in prompt order."""
        return self.picks[::-1] if self._spec.order == "reversed" else self.picks

    def consider_stopping(self, logit: float) -> None:
        if logit > 0 and len(self.picks) >= self._min_shots:
            self.stop_reason = "eos"

    def needs_search(self, target: Floats) -> bool:
        """Candidates last for as long as the target stays where it was."""
        return self._searched is None or not np.array_equal(target, self._searched)

    def offer(self, target: Floats, rows: Ints) -> None:
        self._searched, self._candidates = target, rows

    def pick(self, target: Floats) -> None:
        """Take the best example, or end the episode if none is eligible."""
        if not self._pick_among_candidates(target, exhaustive=False):
            self.offer(target, self._scan(target))
            if not self._pick_among_candidates(target, exhaustive=True):
                too_long = len(self._constraints.all_eligible(ignore_budget=True)) > 0
                self.stop_reason = "max_demo_tokens" if too_long else "pool_exhausted"
        if len(self.picks) == self._max_shots:
            self.stop_reason = "max_shots"

    def _pick_among_candidates(self, target: Floats, *, exhaustive: bool) -> bool:
        rows = self._candidates
        if not len(rows):
            return False
        scores = self._pool.scores(self._pool.keys(rows), target)
        allowed = np.where(self._constraints.eligible(rows), scores, -np.inf)
        best = float(allowed.max())
        # A candidate as far as the last one fetched may be tied with rows that were left out.
        complete = exhaustive or len(rows) == len(self._pool.alive)
        if not best > (-np.inf if complete else scores.min() + _ROUNDING):
            return False
        tied: list[int] = rows[allowed == best].tolist()
        row = tied[0] if len(tied) == 1 else min(tied, key=lambda row: self._pool.example(row).id)
        if not self.picks:
            self.distance = self._cosine_distance(target, row)
        self.picks.append((row, best))
        self._constraints.take(row)
        return True

    def _cosine_distance(self, target: Floats, row: int) -> float:
        """By the keys' first row, which stands for the input whatever else a policy weighs."""
        width = self._spec.key_shape[-1]
        a, b = target[:width], self._pool.keys(np.array([row]))[0, :width]
        return max(0.0, 1 - float(a @ b) / (float((a @ a) * (b @ b)) ** 0.5 or 1))

    def _scan(self, target: Floats) -> Ints:
        """The nearest eligible rows and all that tie with them, by scoring every one."""
        rows = self._constraints.all_eligible()
        if len(rows) <= self._spec.candidates:
            return rows
        parts = np.split(rows, range(_SCAN_ROWS, len(rows), _SCAN_ROWS))
        scores = np.concatenate([self._pool.scores(self._pool.keys(p), target) for p in parts])
        cutoff = np.partition(scores, -self._spec.candidates)[-self._spec.candidates]
        nearest: Ints = rows[scores >= cutoff]
        return nearest
