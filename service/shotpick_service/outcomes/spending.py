"""What each version's selections have cost at the LLM, as the gateway saw it.

Each sum is the count of a tally of its own, which is named after the version and the kind.
"""

from collections.abc import Mapping

from pydantic import BaseModel, Field

from shotpick_service.outcomes.store import Tally

_MARK = "+"


class Cost(BaseModel):
    """Means over the replies that told their usage. One that skipped the LLM counts as 0."""

    replies: int
    input_tokens: float
    cached_tokens: float = Field(description="The part of the input that the provider had cached.")
    output_tokens: float
    usd_per_thousand: float | None = Field(description="Needs --price.")


def spending_name(version: str, kind: str) -> str:
    return f"{version}{_MARK}{kind}"


def is_version(name: str) -> bool:
    return _MARK not in name


def cost_of(version: str, tallies: Mapping[str, Tally], price: str | None) -> Cost | None:
    replies, *sums = (
        tallies.get(spending_name(version, kind), Tally()).selections
        for kind in ("replies", "input_tokens", "cached_tokens", "output_tokens")
    )
    if not replies:
        return None
    given, cached, written = (total / replies for total in sums)
    usd = None
    if price:
        for_input, for_output, *for_cached = map(float, price.split(","))
        usd = (given - cached) * for_input + cached * (for_cached or [for_input])[0]
        usd = round((usd + written * for_output) / 1000, 4)
    means = {"input_tokens": given, "cached_tokens": cached, "output_tokens": written}
    return Cost(replies=replies, usd_per_thousand=usd, **{n: round(m, 1) for n, m in means.items()})
