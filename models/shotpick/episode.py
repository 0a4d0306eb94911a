"""One query's way through the loop: its candidates, its picks, and why it ended."""

import math
from itertools import zip_longest

import numpy as np

from shotpick.arrays import Floats, Ints
from shotpick.constraints import Constraints
from shotpick.policy import PolicySpec
from shotpick.pool import Pool
from shotpick.pool.segment import TOKENS
from shotpick.request import Request
from shotpick.selection import Step, StopReason

_SCAN_ROWS = 16_384  # With more eligible rows than this, a wide search is tried before a scan.
_WIDE = 1024
_ROUNDING = 1e-5  # FAISS and exact scoring may order keys differently within this.
_NO_ROWS: Ints = np.empty(0, np.int64)


class Episode:
    """Picks, step by step, the eligible example nearest each target. Ties go to the lowest id."""

    _target: Floats
    picked_key: Floats

    def __init__(self, request: Request, pool: Pool, spec: PolicySpec, trained_shots: int) -> None:
        self._pool = pool
        self._spec = spec
        self._constraints = Constraints(request, pool)
        self._min_shots = max(request.min_shots, int(spec.anchor))
        self._max_shots = request.max_shots
        if self._max_shots is None:
            self._max_shots = max(trained_shots, request.min_shots)
        self._aimed = b""
        self._candidates = _NO_ROWS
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
        """Each decision that was taken. The last may have picked nothing."""
        steps, tokens = [], 0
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
        if self.stop_reason is None:
            self._stop_logits.append(stop)
            if stop > 0 and len(self.picks) >= self._min_shots:
                self.stop_reason = "eos"
        aimed = target.tobytes()
        self.needs_search = self.stop_reason is None and aimed != self._aimed
        self._target, self._aimed = target, aimed

    def offer(self, rows: Ints) -> None:
        self._candidates = rows

    def pick(self) -> None:
        """Take the best example, or end the episode if none is eligible."""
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
                too_long = len(self._constraints.all_eligible(ignore_budget=True)) > 0
                self.stop_reason = "max_demo_tokens" if too_long else "pool_exhausted"
        if len(self.picks) == self._max_shots:
            self.stop_reason = "max_shots"

    def _pick_among_candidates(self, *, exhaustive: bool) -> bool:
        pool, keys = self._pool, self._pool.keys(self._candidates)
        found = pool.scores(keys, self._target)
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
        self._take(rows[i], keys[i], best)
        return True

    def _take(self, row: int, key: Floats, score: float) -> None:
        if not self.picks:  # By the keys' first row, which stands for the input.
            width = self._spec.key_shape[-1]
            a, b = self._target[:width], key[:width]
            self.distance = max(0.0, 1 - float(a @ b) / (float((a @ a) * (b @ b)) ** 0.5 or 1))
        self.picks.append((row, score))
        self.picked_key = key
        self._constraints.take(row)
