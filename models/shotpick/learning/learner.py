"""Sorts recorded calls into kinds, builds their bundles, and says what came of it."""

from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from operator import eq
from pathlib import Path

from shotpick.errors import DataError
from shotpick.learning.bundles import FEWEST_ANSWERS, Build, KindOfCall
from shotpick.learning.calls import lessons_in
from shotpick.traffic.finding import sort_into_kinds
from shotpick.traffic.kinds import Learned
from shotpick.traffic.records import CallRecord

MOST_KINDS = 20
_SHOWN_CHARS, _CONTEXT_CHARS, _DAY = 70, 20, 86_400

Pricing = Callable[[str], tuple[float, float] | None]
"""Gives a model's dollars for a million tokens in and out, if they are known."""


def learn(
    records: Iterable[CallRecord], out: Path, build: Build, agreement: float, price_of: Pricing
) -> Iterator[str]:
    """Write `out/NAME` for each kind of call that has enough answers. Yield a report's lines."""
    seen: list[tuple[float, str | None]] = []  # The calls that were skipped already.

    def noted() -> Iterator[CallRecord]:
        for record in records:
            if record.status == "answered":
                seen.append((record.time, record.selector))
            yield record

    lessons, others = lessons_in(noted())
    if not lessons:
        raise DataError(
            f"there is no call to learn from among {others:,}: it takes calls that end in a user's "
            "text, with their answers. Does the server run with --upstream and --record?"
        )
    found = sort_into_kinds([(one.frame, one.system, one.asked) for one in lessons])
    yield f"{len(lessons):,} calls, of {len(found):,} kind{'s' * (len(found) > 1)}."
    quoted: list[str] = []
    for kind, places in found[:MOST_KINDS]:
        narrower = [
            other
            for other, _ in found
            if other[:2] == kind[:2] and other.template_size > kind.template_size
        ]
        own = KindOfCall(kind, [lessons[place] for place in places], narrower[: MOST_KINDS * 10])
        yield from _introduced(own, quoted)
        if own.queries < FEWEST_ANSWERS:
            more = FEWEST_ANSWERS - own.queries
            yield f"  No bundle yet: it needs {more} more calls with different queries."
            continue
        learned = own.write(out / own.name, build, agreement)
        times = [one.time for one in own.lessons] + [at for at, name in seen if name == own.name]
        yield from _outcome(own, learned)
        yield from _saving(learned, times, price_of(learned.model))
        yield f"  Wrote {out / own.name}. Its examples are model-labelled."
    if rest := [len(one.calls) for one in found[MOST_KINDS:]]:
        yield f"\n{len(rest):,} smaller kinds, with {sum(rest):,} calls, are left out."
    if others:
        yield f"\n{others:,} other calls are steps of agents, have images, or are too long."


def _introduced(own: KindOfCall, earlier: list[str]) -> Iterator[str]:
    """Name a kind and quote its fixed text. `earlier` collects the texts of the kinds so far."""
    kind, last, to = own.kind, own.lessons[-1], f" to {own.model}" if own.model else ""
    after = last.asked.values[len(last.asked.values) - len(kind.after.marks) :]
    parts = (kind.system, last.system.values), (kind.before, last.asked.values), (kind.after, after)
    texts = [" ".join(part.text(values).split()) for part, values in parts]
    system, *template = (_excerpt(text, earlier) for text in texts)
    earlier += texts
    yield f"\n{own.name}: {len(own.lessons):,} calls{to}"
    if system:
        yield f"  System prompt: {system}"
    yield f"  User turn: {' QUERY '.join(template).strip()}"


def _excerpt(text: str, earlier: list[str]) -> str:
    """Shorten a text. If it opens as an earlier one does, show where the two part."""
    alike = max((sum(takewhile(bool, map(eq, text, other))) for other in earlier), default=0)
    if text not in earlier and alike > _SHOWN_CHARS - _CONTEXT_CHARS:
        text = f"{text[:_CONTEXT_CHARS]}...{text[alike - _CONTEXT_CHARS :]}"
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."


def _outcome(own: KindOfCall, learned: Learned) -> Iterator[str]:
    found, wanted = learned.certificate, f"{100 * learned.agreement:g}%"
    if found is None:
        yield f"  These calls cannot be skipped: {own.why_not_skippable()}."
        yield "  A cheaper model can get them as examples; `shotpick eval` tells how well it does."
        return
    where = f', in the field "{learned.field}"' if learned.field else ""
    yield f"  Answer: one of {len(own.labels):,} labels{where}."
    if found.threshold is not None:
        yield f"  It can skip {found.skipped / found.calls:.0%} of these calls."
        yield (
            f"  Of {found.calls:,} calls that were held back, it answered {found.skipped:,}, "
            f"and {found.agreed / found.skipped:.1%} of those as the model did."
        )
        yield f"  With 95% confidence, at least {wanted} of skipped calls will agree."
    elif more := own.calls_needed(learned.agreement):
        yield f"  Nothing is skipped yet: to certify {wanted}, it needs {more:,} more calls or so."
    else:
        yield (
            f"  Nothing is skipped yet: {found.calls:,} held-back calls do not show {wanted} "
            f"agreement. Learn again after {len(own.answered):,} more calls, or lower --agreement."
        )


def _saving(
    learned: Learned, times: list[float], price: tuple[float, float] | None
) -> Iterator[str]:
    if not (learned.certificate and learned.certificate.skipped):
        return
    share, days = (
        learned.certificate.skipped / learned.certificate.calls,
        (max(times) - min(times)) / _DAY,
    )
    if days >= 1:
        calls, per = share * len(times) * 30 / days, "a month, at the recorded rate"
    else:  # Less than a day says little about a month.
        calls, per = share * 100_000, "a month, if you make 100,000 such calls"
    saved = f"{calls:,.0f} calls"
    if learned.tokens and price:
        each = (learned.tokens[0] * price[0] + learned.tokens[1] * price[1]) / 1e6
        saved += f" and ${calls * each:,.2f}"
    elif learned.tokens:
        saved += f" and {calls * sum(learned.tokens):,.0f} tokens"
        per += ". For dollars, give --price"
    yield f"  That saves {saved} {per}."
