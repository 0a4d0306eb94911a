"""Prices, and what is left of a budget while calls are under way."""

import math
import threading
from dataclasses import dataclass, field

from shotpick_training.errors import BudgetError, TrainingError


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float

    def of(self, read: int, written: int) -> float:
        return (read * self.input + written * self.output) / 1e6


FREE = Price(0, 0)


def parse_price(text: str) -> Price:
    try:
        price = Price(*(float(part.strip().removeprefix("$")) for part in text.split(",")))
        if 0 <= price.input < math.inf and 0 <= price.output < math.inf:
            return price
    except (TypeError, ValueError):
        pass
    raise TrainingError(
        f"--price is {text!r}; give dollars for a million tokens in and out, as 0.15,0.6"
    )


def hosted_price(model: str) -> Price | None:
    """Look up the price of a model whose provider is not named."""
    return listed_price(f"openai:{model}") or listed_price(f"anthropic:{model}")


def listed_price(spec: str) -> Price | None:
    """Look a price up in the table that `genai-prices` ships, which needs no network."""
    provider, _, model = spec.partition(":")
    if provider == "hf":
        return FREE
    import genai_prices

    # OpenAI writes to its cache unasked, and for some models that costs more than plain input.
    written = (0,) if provider == "anthropic" else (0, 1000)
    usages = (
        genai_prices.Usage(input_tokens=1000, cache_write_tokens=count, output_tokens=1000)
        for count in written
    )
    try:
        found = [genai_prices.calc_price(usage, model, provider_id=provider) for usage in usages]
    except LookupError:
        return None
    dearest = max(price.input_price for price in found)
    return Price(float(1000 * dearest), float(1000 * found[0].output_price))


@dataclass
class Slack:
    """What a budget has beyond the worst case of the calls under way. Threads share it."""

    calls: float = math.inf
    tokens: float = math.inf
    usd: float = math.inf
    price: Price = FREE
    wasted: list[tuple[int, int]] = field(default_factory=list)
    """The tokens read and written by each try that had to be repeated."""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def take(self, read: int, written: int, calls: int = 1) -> None:
        """Set more aside, or raise `BudgetError`."""
        with self._lock:
            usd = self.price.of(read, written)
            if self.calls < calls or self.tokens < read + written or self.usd < usd:
                raise BudgetError(
                    f"the model needs room for {written:,} tokens to think, which would pass the "
                    "budget; raise it, or make it think less with --llm-option"
                )
            self.calls, self.tokens, self.usd = (
                self.calls - calls,
                self.tokens - read - written,
                self.usd - usd,
            )
