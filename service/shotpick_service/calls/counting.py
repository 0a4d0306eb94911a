"""Counts calls by day and kind, so that totals need no pass over the records."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, date, datetime

from pydantic import BaseModel, Field

from shotpick import Selector
from shotpick.traffic.bounds import Checks
from shotpick.traffic.outlines import MARK
from shotpick.traffic.records import CallRecord
from shotpick_service.outcomes.selection_id import Provenance, trial_scope
from shotpick_service.outcomes.spending import dollars
from shotpick_service.outcomes.store import OutcomeStore

DAYS, OTHERS = 30, "others"
EVERYONE = trial_scope("all")
"""The scope that counts all namespaces together."""
_DAY, _KINDS_A_DAY, _TITLE_CHARS = 86_400, 30, 100


class Counts(BaseModel):
    """What happened to some calls."""

    calls: int = 0
    skipped: int = 0
    with_examples: int = 0
    failed: int = Field(default=0, description="Selection failed, or the upstream gave an error.")
    checks: int = 0
    agreed: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = Field(default=None, description="At --price.")
    usd_saved: float | None = Field(default=None, description="By skipping, at --price.")


class KindSummary(BaseModel):
    """One kind of call over the last 30 days."""

    kind: str = Field(description="A selector's name, a record's `group`, or others.")
    title: str | None
    bound: float | None = Field(description="The agreement that skipping is certified for.")
    stopped: bool = Field(description="The checks have stopped its skipping.")
    total: Counts
    days: dict[date, Counts]


class TrafficSummary(BaseModel):
    """The gateway's calls over the last 30 days."""

    total: Counts
    kinds: list[KindSummary]


class CallCounter:
    """Turns records into tallies. Past 30 unlearned kinds in a day, the rest count as `OTHERS`."""

    def __init__(self, name: str) -> None:
        self._name, self._counts = name, Counter[Provenance]()
        self._day, self._kinds = 0, set[str]()

    def count(self, record: CallRecord) -> None:
        if (day := int(record.time // _DAY)) > self._day:
            self._day, self._kinds = day, set()
        if not record.selector and len(self._kinds) < _KINDS_A_DAY:
            self._kinds.add(record.group)
        kind = record.selector or (record.group if record.group in self._kinds else OTHERS)
        skipped = record.status == "answered"
        broke = record.status in ("failed", "timed_out") or (record.upstream_status or 0) >= 400
        found = {
            "calls": 1,
            "skipped": skipped,
            "with_examples": bool(record.shown),
            "failed": broke,
        }
        found |= {"checks": record.agreed is not None, "agreed": bool(record.agreed)}
        if record.usage and not skipped:
            found |= {"replies": 1, **record.usage.model_dump()}
        for field, count in found.items():
            if count:
                self._counts[
                    Provenance(self._name, f"{day}|{kind}|{field}", record.namespace, "all")
                ] += count

    def taken(self) -> Counter[Provenance]:
        """Hand over what has been counted since the last time."""
        counts, self._counts = self._counts, Counter()
        return counts


async def tallied(store: OutcomeStore, scope: str) -> dict[str, dict[int, Counter[str]]]:
    """Read a scope's counts by kind and day, and remove those that are too old."""
    found: dict[str, dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    first, old = int(time.time() // _DAY) - DAYS, []
    for name, tally in (await store.tallies(scope)).items():
        match name.split("|"):
            case [day, kind, field] if int(day) > first:
                found[kind][int(day)][field] = tally.selections
            case [_, _, _]:
                old.append(name)
    if old:
        await store.drop_tallies(scope, old)
    return found


def summary_of(
    counts: Mapping[str, Mapping[int, Counter[str]]],
    selectors: Mapping[str, Selector],
    checks: Mapping[str, Checks | None],
    latest: list[CallRecord],
    price: str | None,
) -> TrafficSummary:
    """Add the counts up. A kind is named by its selector's prompt or one of its `latest` calls."""
    titles = {one.group: one.system or one.asked for one in latest if one.frame}
    kinds, everything, saved = [], Counter[str](), 0.0
    for kind, days in counts.items():
        learned = selectors[kind].manifest.learned if kind in selectors else None
        total, state = sum(days.values(), Counter[str]()), checks.get(kind)
        each = 0.0
        if price and learned and learned.tokens:
            each = dollars(
                dict(zip(("input_tokens", "output_tokens"), learned.tokens, strict=True)), price
            )
        elif price and total["replies"]:
            each = dollars(total, price) / total["replies"]
        title = learned.kind.system.skeleton.replace(MARK, "…") if learned else titles.get(kind)
        kinds.append(
            KindSummary(
                kind=kind,
                title=title and " ".join(title.split())[:_TITLE_CHARS],
                bound=learned.agreement if learned and learned.certificate else None,
                stopped=bool(state and state.stopped),
                total=_priced(total, each * total["skipped"], price),
                days={
                    _date(day): _priced(own, each * own["skipped"], price)
                    for day, own in sorted(days.items())
                },
            )
        )
        everything, saved = everything + total, saved + each * total["skipped"]
    return TrafficSummary(
        total=_priced(everything, saved, price), kinds=sorted(kinds, key=lambda k: -k.total.calls)
    )


def _priced(counts: Counter[str], saved: float, price: str | None) -> Counts:
    money = {"usd": round(dollars(counts, price), 6), "usd_saved": round(saved, 6)} if price else {}
    return Counts.model_validate({**counts, **money})


def _date(day: int) -> date:
    return datetime.fromtimestamp(day * _DAY, UTC).date()
