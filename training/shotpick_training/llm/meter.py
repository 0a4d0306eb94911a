"""The only way to the LLM: through the cache, and within the budget."""

import copy
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from shotpick.progress import Advance
from shotpick.values import digest
from shotpick_training.errors import BudgetError, TrainingError
from shotpick_training.llm.base import LLM, Call, Reply
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.spending import FREE, Price, Slack


@dataclass
class Usage:
    """The calls and tokens that have been spent."""

    calls: int = 0
    tokens: int = 0
    input_tokens: int = 0

    @property
    def output_tokens(self) -> int:
        return self.tokens - self.input_tokens

    def add(self, reply: Reply) -> None:
        self.calls += 1
        self.tokens += reply.tokens
        self.input_tokens += reply.prompt_tokens

    def usd(self, price: Price | None) -> float | None:
        return price.of(self.input_tokens, self.output_tokens) if price else None


class Meter:
    """Asks an LLM within a budget, and counts each distinct call once.

    A reply from the disk cache counts as `used` but not as `paid`. So a resumed run takes the
    same path as an unbroken one, and the two parts together stay within one budget.
    """

    def __init__(self, llm: LLM, cache: ReplyCache, metric: str) -> None:
        self.llm = llm
        self.used, self.paid = Usage(), Usage()
        self.max_calls = self.max_tokens = self.max_usd = math.inf
        self.advance: Advance = lambda amount: None
        self._cache = cache
        self._scope = [llm.identity, metric]
        self._replies: dict[bytes, Reply] = {}

    def within(
        self,
        calls: float | None = None,
        tokens: float | None = None,
        advance: Advance | None = None,
        usd: float | None = None,
    ) -> "Meter":
        """Make a meter for one stage. It shares this one's counts, and stops at its own caps."""
        stage = copy.copy(self)
        stage.max_calls = min(self.max_calls, math.inf if calls is None else calls)
        stage.max_tokens = min(self.max_tokens, math.inf if tokens is None else tokens)
        stage.max_usd = min(self.max_usd, math.inf if usd is None else usd)
        if stage.max_usd < math.inf and self.llm.price is None:
            raise TrainingError(
                f"--budget-usd needs the price of {self.llm.name}; give it with --price"
            )
        stage.advance = advance or self.advance
        return stage

    def share(self, share: float, calls: float | None = None) -> "Meter":
        """Make a meter with this share of each cap, or of all but the `calls`."""
        calls = share * self.max_calls if calls is None else calls
        return self.within(calls, share * self.max_tokens, usd=share * self.max_usd)

    @property
    def spent_share(self) -> float:
        """The share that is spent of the cap on tokens or on money, whichever is larger."""
        return max(
            self.used.tokens / self.max_tokens, (self.used.usd(self.llm.price) or 0) / self.max_usd
        )

    def charge_probes(self) -> None:
        for reply in self.llm.probes:
            self.used.add(reply)
            self.paid.add(reply)

    def ask(self, calls: Sequence[Call]) -> list[Reply]:
        """Get all the replies, or raise `BudgetError`.

        That comes before any call unless the LLM thinks.
        """
        keys = [self._key(call) for call in calls]
        new = {k: call for k, call in zip(keys, calls, strict=True) if k not in self._replies}
        self._slack(list(new.values()), thinking=False)
        unpaid = []
        for key, call in new.items():
            if (reply := self._cache.get(key)) and self.llm.trusts(call, reply):
                self._record(key, reply)
            else:
                unpaid.append(key)
        while unpaid:
            # Thinking seldom needs all its room, so what does not fit now may after a few calls.
            count = len(unpaid)
            while count > 1 and not self._fits([new[key] for key in unpaid[:count]]):
                count //= 2
            self._pay({key: new[key] for key in unpaid[:count]})
            unpaid = unpaid[count:]
        return [self._replies[key] for key in keys]

    def _key(self, call: Call) -> bytes:
        *fields, tools = astuple(call)
        return digest([self._scope, [*fields, tools] if tools else fields])

    def _pay(self, calls: dict[bytes, Call]) -> None:
        keys, slack = list(calls), self._slack(list(calls.values()))
        try:
            for position, reply in self.llm.run_within(list(calls.values()), slack):
                self._cache.put(keys[position], reply)
                self.paid.add(reply)
                self._record(keys[position], reply)
        finally:
            for read, written in slack.wasted:
                self.used.add(Reply(read, read + written))
                self.paid.add(Reply(read, read + written))

    def _fits(self, calls: list[Call]) -> bool:
        try:
            self._slack(calls)
        except BudgetError:
            return False
        return True

    def _slack(self, calls: list[Call], *, thinking: bool = True) -> Slack:
        """Return what is left after the worst case of these calls. Raises if they do not fit."""
        used, price, room = self.used, self.llm.price or FREE, self.llm.thinking_room
        if used.calls + len(calls) > self.max_calls:
            raise BudgetError(f"{len(calls)} more calls would pass the cap of {self.max_calls:.0f}")
        read = written = 0
        if min(self.max_tokens, self.max_usd) < math.inf:
            read = sum(self.llm.most_tokens(call) - call.max_tokens - room for call in calls)
            written = sum(call.max_tokens + room * thinking for call in calls)
        tokens = self.max_tokens - used.tokens - read - written
        if tokens < 0 and calls:
            raise BudgetError(
                f"{used.tokens:,} tokens are spent, and up to {read + written:,} more would "
                f"pass the cap of {self.max_tokens:,.0f}; raise --budget-tokens"
            )
        spent, worst = used.usd(price) or 0.0, price.of(read, written)
        if spent + worst > self.max_usd and calls:
            raise BudgetError(
                f"${spent:.4f} is spent, and up to ${worst:.4f} more would pass the cap of "
                f"${self.max_usd:.4f}; raise --budget-usd"
            )
        left = self.max_calls - used.calls - len(calls)
        return Slack(left, tokens, self.max_usd - spent - worst, price)

    def _record(self, key: bytes, reply: Reply) -> None:
        self._replies[key] = reply
        self.used.add(reply)
        self.advance(1)
