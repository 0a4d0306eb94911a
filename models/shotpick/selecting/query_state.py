"""One query's way through the loop: its picks, and why it ended."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from shotpick.pool import Pool
from shotpick.pool.segment import TOKENS
from shotpick.runtime.arrays import Floats, Mask
from shotpick.schema.request import Request
from shotpick.schema.selection import Step, StopReason
from shotpick.selecting.belief import Belief
from shotpick.selecting.constraints import Constraints
from shotpick.selecting.policy import PolicySpec


class QueryState:
    """One query's picks so far. It enforces the request's constraints and length."""

    def __init__(
        self,
        request: Request,
        pool: Pool,
        spec: PolicySpec,
        trained_shots: int,
        query: Floats,
        pinned: Sequence[int] = (),
        allowed: Mask | None = None,
    ) -> None:
        self._request, self._pool, self._spec, self._query = request, pool, spec, query
        self._constraints = Constraints(request, pool, query, allowed)
        self.pinned = self._constraints.pin(pinned) if pinned else []
        self.min_shots = max(request.min_shots, int(spec.anchor))
        most = request.max_shots
        self.max_shots = max(trained_shots, request.min_shots) if most is None else most
        self.picks: list[tuple[int, float]] = []
        self._stop_logits: list[float] = []
        self.distance: float | None = None
        self.belief: Belief | None = None
        self.stop_reason: StopReason | None = None if self.max_shots else "max_shots"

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

    def _narrow(self) -> bool:
        """Keep the next pick to the rows that the request prefers. Return False if it has none."""
        if self._constraints.preferences:
            self._constraints.prefer()
        return bool(self._constraints.preferences)

    def _weigh_eos(self, logit: float, *, wins: bool) -> None:
        self._stop_logits.append(logit)
        if wins and len(self.picks) >= self.min_shots:
            self.stop_reason = "eos"

    def _take(self, row: int, score: float) -> None:
        self.picks.append((row, score))
        self._constraints.take(row)
        if len(self.picks) == self.max_shots:
            self.stop_reason = "max_shots"

    def _measure_distance(self, target: Floats, key: Floats) -> None:
        width = self._spec.input_width or self._spec.key_shape[-1]
        a, b = target[:width], key[:width]
        self.distance = max(0.0, 1 - float(a @ b) / (float((a @ a) * (b @ b)) ** 0.5 or 1))
