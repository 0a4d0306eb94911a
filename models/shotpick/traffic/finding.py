"""Sorts recorded calls into kinds, and finds each kind's template."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from shotpick.traffic.kinds import CallKind, Fixed
from shotpick.traffic.outlines import MARK, Outline

_SLOT_VALUES = 3
"""A name or number is a slot if it took this many values. With fewer, each makes its own kind."""
_FEWEST, _NEARLY_ALL, _SOME = 3, 0.9, 0.02
_FIRST_PHRASE = re.compile(r'[^:\n">`.!?]*[:\n">`.!?]\s*')
_LAST_PHRASE = re.compile(r'[.!?:]*[^\n"<`.!?]*(?:[\n"<`]|(?=[.!?]))')  # For reversed text.
_WORD = re.compile(r"[^\W\d]+")


class Sorted(NamedTuple):
    """The calls of one kind, by their places in the list that was sorted."""

    kind: CallKind
    calls: list[int]


def sort_into_kinds(calls: Sequence[tuple[str, Outline, Outline]]) -> list[Sorted]:
    """Sort calls, each given as its frame, system prompt and user turn. The largest kind leads."""
    alike: dict[tuple[str, str], list[int]] = defaultdict(list)
    for place, (frame, system, _) in enumerate(calls):
        alike[frame, system.skeleton].append(place)
    found: list[Sorted] = []
    for (frame, system_skeleton), places in alike.items():
        templates = _templates({calls[place][2].skeleton for place in places})
        by_template: dict[tuple[str, str], list[int]] = defaultdict(list)
        for place in places:
            by_template[templates[calls[place][2].skeleton]].append(place)
        for (before, after), own in by_template.items():
            counts = [skeleton.count(MARK) for skeleton in (system_skeleton, before, after)]
            rows = {place: _marks(*calls[place][1:], *counts[1:]) for place in own}
            for marks, same in _by_fixed_values(rows).items():
                a, b = counts[0], counts[0] + counts[1]
                parts = (system_skeleton, marks[:a]), (before, marks[a:b]), (after, marks[b:])
                found.append(Sorted(CallKind(frame, *(Fixed(*part) for part in parts)), same))
    return sorted(found, key=lambda one: -len(one.calls))


def _marks(system: Outline, asked: Outline, before: int, after: int) -> tuple[str | None, ...]:
    around = asked.marks[:before] + asked.marks[len(asked.marks) - after :]
    return system.marks + around if around else system.marks


def _by_fixed_values(
    rows: dict[int, tuple[str | None, ...]],
) -> dict[tuple[str | None, ...], list[int]]:
    distinct = {*rows.values()}
    columns = ({*column} for column in zip(*distinct, strict=True))
    slots = [None in values or len(values) >= _SLOT_VALUES for values in columns]
    fixed = {
        row: (*(None if slot else mark for slot, mark in zip(slots, row, strict=True)),)
        for row in distinct
    }
    groups: dict[tuple[str | None, ...], list[int]] = defaultdict(list)
    for place, row in rows.items():
        groups[fixed[row]].append(place)
    return groups


def _templates(turns: set[str]) -> dict[str, tuple[str, str]]:
    """Find what stands before and after the query in each of these distinct user turns."""
    found = {}
    for before, own in _openings([*turns], _FIRST_PHRASE, _opens_a_template):
        rests = {turn[len(before) :][::-1]: turn for turn in own}
        endings = dict(_openings([*rests], _LAST_PHRASE, _ends_a_template))
        longest_first = sorted(endings, key=len, reverse=True)
        for rest, turn in rests.items():  # A query without a full stop hides the phrase after it.
            ending = next((e for e in longest_first if rest.startswith(e) and rest != e), "")
            found[turn] = before, ending[::-1]
    return found


def _openings(
    texts: list[str], phrase: re.Pattern[str], stands_out: Callable[[str, float, int], bool]
) -> Iterator[tuple[str, list[str]]]:
    """Group texts by the phrases that they open with, as far as those look like a template's."""
    waiting = [("", texts)]
    while waiting:
        opening, own = waiting.pop()
        branches: dict[str, list[str]] = defaultdict(list)
        for text in own:
            found = phrase.match(text, len(opening))
            branches[found[0] if found and text[found.end() :].strip() else ""].append(text)
        rest = branches.pop("", [])
        for words, branch in branches.items():
            share = len(branch) / len(own)
            if len(branch) >= _FEWEST and (
                share >= _NEARLY_ALL or stands_out(words, share, len(opening))
            ):
                waiting.append((opening + words, branch))
            else:
                rest += branch
        if rest:
            yield opening, rest


def _opens_a_template(phrase: str, share: float, start: int) -> bool:
    """Tell a template's phrase, such as "Summarise:", from one that some queries just share."""
    introduces = phrase.rstrip().endswith((":", ">")) and bool(_WORD.search(phrase))
    if introduces or (phrase.endswith("\n") and len(_WORD.findall(phrase)) >= 3):
        return not start or share >= _SOME
    return len(_WORD.findall(phrase)) >= 4 and share >= 5 * _SOME


def _ends_a_template(phrase: str, share: float, start: int) -> bool:
    words = len(_WORD.findall(phrase))
    return (
        share >= _SOME and words >= 2
        if phrase.endswith("\n")
        else words >= 4 and share >= 5 * _SOME
    )
