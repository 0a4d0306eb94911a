"""What each version's selections have cost at the LLM, as the gateway saw it.

Each sum is the count of a tally of its own, which is named after the version and the kind.
"""

from collections.abc import Mapping

from pydantic import BaseModel, Field

from shotpick_service.outcomes.store import Tally

_MARK = "+"
TOKENS = ("input_tokens", "cached_tokens", "output_tokens", "cache_write_tokens")


class Cost(BaseModel):
    """What one version's calls to the LLM have cost.

    Means over the replies that told their usage. One that skipped the LLM counts as 0.
    """

    replies: int
    input_tokens: float
    cached_tokens: float = Field(description="The part of the input that the provider had cached.")
    output_tokens: float
    cache_write_tokens: float = Field(description="The part that it wrote to its cache.")
    usd_per_thousand: float | None = Field(description="Needs --price.")


def spending_name(version: str, kind: str) -> str:
    return f"{version}{_MARK}{kind}"


def is_version(name: str) -> bool:
    return _MARK not in name


def cost_of(version: str, tallies: Mapping[str, Tally], price: str | None) -> Cost | None:
    replies, *sums = (
        tallies.get(spending_name(version, kind), Tally()).selections
        for kind in ("replies", *TOKENS)
    )
    if not replies:
        return None
    means = {kind: total / replies for kind, total in zip(TOKENS, sums, strict=True)}
    usd = round(1000 * dollars(means, price), 4) if price else None
    return Cost(replies=replies, usd_per_thousand=usd, **{n: round(m, 1) for n, m in means.items()})


def dollars(tokens: Mapping[str, float], price: str) -> float:
    """Price some tokens. By default, reading the cache costs as input does, and writing 1.25."""
    given, cached, output, written = (tokens.get(kind, 0) for kind in TOKENS)
    for_input, for_output, *more = map(float, price.split(","))
    for_cached, for_written = [*more, *[for_input, 1.25 * for_input][len(more) :]]
    usd = (given - cached - written) * for_input + cached * for_cached + written * for_written
    return (usd + output * for_output) / 1e6
