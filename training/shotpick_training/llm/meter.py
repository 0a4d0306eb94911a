"""The only way to the LLM: through the cache, and within the budget."""

import copy
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from shotpick.progress import Advance
from shotpick.schema.values import digest
from shotpick_training.errors import BudgetError
from shotpick_training.llm.base import LLM, Call, Reply
from shotpick_training.llm.cache import ReplyCache


@dataclass
class Usage:
    calls: int = 0
    tokens: int = 0

    def add(self, reply: Reply) -> None:
        self.calls += 1
        self.tokens += reply.tokens


class Meter:
    """Counts each distinct call once.

    A reply from the disk cache counts as `used` but not as `paid`. So a resumed run takes the
    same path as an unbroken one, and the two parts together stay within one budget.
    """

    def __init__(self, llm: LLM, cache: ReplyCache, metric: str) -> None:
        self.llm = llm
        self.used, self.paid = Usage(), Usage()
        self.max_calls = self.max_tokens = math.inf
        self.advance: Advance = lambda amount: None
        self._cache = cache
        self._scope = [llm.identity, metric]
        self._replies: dict[bytes, Reply] = {}

    def within(
        self,
        calls: float | None = None,
        tokens: float | None = None,
        advance: Advance | None = None,
    ) -> "Meter":
        """A meter for one stage. It shares this one's counts, and stops at its own caps."""
        stage = copy.copy(self)
        stage.max_calls = min(self.max_calls, math.inf if calls is None else calls)
        stage.max_tokens = min(self.max_tokens, math.inf if tokens is None else tokens)
        stage.advance = advance or self.advance
        return stage

    def charge_probes(self) -> None:
        for reply in self.llm.probes:
            self.used.add(reply)
            self.paid.add(reply)

    def ask(self, calls: Sequence[Call]) -> list[Reply]:
        """All the replies, or a `BudgetError` before any call is made."""
        keys = [digest([self._scope, astuple(call)]) for call in calls]
        new = {k: call for k, call in zip(keys, calls, strict=True) if k not in self._replies}
        self._check(list(new.values()))
        unpaid = []
        for key in new:
            if reply := self._cache.get(key):
                self._record(key, reply)
            else:
                unpaid.append(key)
        for position, reply in self.llm.run([new[key] for key in unpaid]) if unpaid else ():
            self._cache.put(unpaid[position], reply)
            self.paid.add(reply)
            self._record(unpaid[position], reply)
        return [self._replies[key] for key in keys]

    def _check(self, calls: list[Call]) -> None:
        if self.used.calls + len(calls) > self.max_calls:
            raise BudgetError(f"{len(calls)} more calls would pass the cap of {self.max_calls:.0f}")
        if self.max_tokens < math.inf:
            needed = sum(map(self.llm.most_tokens, calls))
            if self.used.tokens + needed > self.max_tokens:
                raise BudgetError(
                    f"{self.used.tokens:,} tokens are spent, and up to {needed:,} more would "
                    f"pass the cap of {self.max_tokens:,.0f}; raise --budget-tokens"
                )

    def _record(self, key: bytes, reply: Reply) -> None:
        self._replies[key] = reply
        self.used.add(reply)
        self.advance(1)
