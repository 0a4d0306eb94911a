"""Which rows a request may still pick."""

import copy
from collections.abc import Sequence

import numpy as np

from shotpick.pool import Pool
from shotpick.pool.segment import CONTENT, OUTPUT, QUERY, TOKENS
from shotpick.runtime.arrays import Floats, Ints, Mask
from shotpick.schema.contexts import CONTEXT_TAG
from shotpick.schema.request import Request
from shotpick.schema.selection import StopReason

_ROUNDING = 1e-6


class Constraints:
    """A request's filter, exclusions, token budget and label cap, as its picks use them up."""

    def __init__(
        self, request: Request, pool: Pool, query: Floats | None = None, within: Mask | None = None
    ) -> None:
        self._pool, self._query = pool, query
        self._max_distance = request.max_distance
        self._facts = pool.facts
        self._allowed = pool.alive
        if request.filter or request.exclude_ids:
            self._allowed = pool.matching(request.filter or {})
            self._allowed[pool.rows_of(request.exclude_ids)] = False
        self._requested = self._allowed = (
            self._allowed if within is None else self._allowed & within
        )
        self._banned: list[tuple[int, int]] = []
        if request.exclude_query:
            self._banned += [(QUERY, request.hash_with(c)) for c in {None, request.context}]
        self.preferences = _preferences(request, pool)
        """The rows that the request would rather have, in sets from the most wanted."""
        self._budget = request.max_demo_tokens
        self._per_output = request.max_per_output
        self._outputs: list[int] = []
        self._reach: Ints | None = None
        self.tokens = 0

    def allows(self, row: int) -> bool:
        """Tell whether one row is eligible. Most picks need no more than that."""
        if not self._allowed[row]:
            return False
        facts = self._facts
        for fact, value in self._banned:
            if facts.item(fact, row) == value:
                return False
        if self._max_distance is not None and not self._near(np.array([row]))[0]:
            return False
        return self._budget is None or facts.item(TOKENS, row) <= self._budget - self.tokens

    def prefer(self) -> None:
        """Keep the next pick to the most wanted set of rows that has an eligible one."""
        for wanted in [*self.preferences, self._requested]:
            self._allowed = self._requested & wanted
            if len(self.all_eligible()):
                return

    def at_most(self) -> int:
        """Return a quick upper bound on the number of eligible rows."""
        return int(np.count_nonzero(self._allowed))

    def allow(self, rows: Ints, *, ignore_budget: bool = False) -> Mask:
        """Mark which of these rows are eligible."""
        allowed: Mask = self._allowed.take(rows)
        for fact, value in self._banned:
            allowed &= self._facts[fact][rows] != value
        if self._budget is not None and not ignore_budget:
            allowed &= self._facts[TOKENS][rows] <= self._budget - self.tokens
        if self._max_distance is not None:
            allowed[allowed] = self._near(rows[allowed])
        return allowed

    def filtered(self, least: int) -> Mask | None:
        """Mark the rows that pass the request's filter, if it has one and over `least` pass it."""
        has_filter = self._allowed is not self._pool.alive and self._max_distance is None
        return self._allowed if has_filter and self.at_most() > least else None

    def _near(self, rows: Ints) -> Mask:
        assert self._query is not None
        return self._pool.distances(rows, self._query) <= (self._max_distance or 0) + _ROUNDING

    def obstacle(self) -> StopReason:
        """Say why no row is eligible."""
        if len(self.all_eligible(ignore_budget=True)):
            return "max_demo_tokens"
        if self._max_distance is not None and len(
            self._at_any_distance().all_eligible(ignore_budget=True)
        ):
            return "max_distance"
        return "pool_exhausted"

    def pin(self, rows: Sequence[int]) -> list[int]:
        """Take those of `rows` that are eligible, however far they are from the query."""
        limit, self._max_distance, taken = self._max_distance, None, []
        for row in rows:
            if self.allows(row):
                self.take(row)
                taken.append(row)
        self._max_distance = limit
        return taken

    def _at_any_distance(self) -> "Constraints":
        relaxed = copy.copy(self)
        relaxed._max_distance = None
        return relaxed

    def searched_widely(self, rows: Ints) -> None:
        """Note what a wide search of a large pool found. `max_distance` then looks no further."""
        if self._max_distance is not None and self._allowed[rows].any():
            self._reach = rows if self._reach is None else np.union1d(self._reach, rows)

    def all_eligible(self, *, ignore_budget: bool = False) -> Ints:
        rows = np.flatnonzero(self._allowed) if self._reach is None else self._reach
        return rows[self.allow(rows, ignore_budget=ignore_budget)]

    def take(self, row: int) -> None:
        """Record a pick."""
        facts = self._facts[:, row].tolist()
        self.tokens += facts[TOKENS]
        self._banned.append((CONTENT, facts[CONTENT]))
        self._outputs.append(facts[OUTPUT])
        if self._outputs.count(facts[OUTPUT]) == self._per_output:
            self._banned.append((OUTPUT, facts[OUTPUT]))


def _preferences(request: Request, pool: Pool) -> list[Mask]:
    """Mark the rows that match `prefer` and the request's context, and then either alone."""
    if not (request.prefer or request.context):
        return []
    wanted = request.prefer, request.context and {CONTEXT_TAG: request.context}
    found = [rows for one in wanted if one and (rows := pool.matching(one)).any()]
    return [found[0] & found[1], *found] if len(found) == 2 else found
