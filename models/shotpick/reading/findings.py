"""What is worth knowing about a file's examples, though it stops nothing."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from shotpick.conversations.turns import Message
from shotpick.conversations.writing import spoken
from shotpick.runtime.arrays import Ints
from shotpick.schema.examples import Example

_LISTED, _SAMPLES, _MOST_NOTES = 10, 5, 40


class FileNotes:
    """Collects what there is to report about a file, with three numbers for each example."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._numbers, self._questions, self._contents = array("q"), array("q"), array("q")
        self.empty: list[int] = []
        self.called: set[str] = set()
        """The tools that a log's examples call."""
        self.columns: tuple[list[str], list[str]] | None = None
        """Those of the first example's input and output."""
        self._notes: dict[str, array[int]] = {}

        self.masked: Counter[str] = Counter()
        """How many values of each kind were masked."""
        self.samples: list[tuple[str, str]] = []
        """A few turns, before and after masking."""

    def note_masking(
        self, kinds: Counter[str], before: Sequence[Message], after: Sequence[Message]
    ) -> None:
        """Count what was masked in one conversation, and keep one of its turns as a sample."""
        self.masked.update(kinds)
        if len(self.samples) < _SAMPLES:
            pairs = zip(map(spoken, before), map(spoken, after), strict=True)
            if changed := [pair for pair in pairs if pair[0] != pair[1]]:
                self.samples.append(changed[len(self.samples) % len(changed)])

    def describe_masked(self) -> str:
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in self.masked.most_common(20))
        return f"{self.masked.total():,} values: {kinds}" + ", ..." * (len(self.masked) > 20)

    def note(self, what: str, number: int) -> None:
        if len(self._notes) >= _MOST_NOTES and what not in self._notes:
            what = "left out for other causes" if what.startswith("left out") else "other findings"
        rows = self._notes.setdefault(what, array("q"))
        if not rows or rows[-1] != number:
            rows.append(number)

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, number: int, example: Example) -> None:
        self._numbers.append(number)
        self._questions.append(example.question_hash)
        self._contents.append(example.content_hash)

    @property
    def questions(self) -> Ints:
        return np.array(self._questions, np.int64)

    def __iter__(self) -> Iterator[str]:
        numbers, contents = np.array(self._numbers), np.array(self._contents)
        if self.empty:
            yield self._listing("left out for an empty input or output cell", self.empty)
        for what, rows in self._notes.items():
            yield self._listing(what, rows)
        first = _first_equal(contents)
        repeated = first != np.arange(len(first))
        if repeated.any():
            yield self._listing("duplicates", numbers[repeated], numbers[first[repeated]], "of")
        first = _first_equal(self.questions)
        if (differs := (contents != contents[first]) & ~repeated).any():
            what = "conflicting labels (one input, different outputs)"
            yield self._listing(what, numbers[differs], numbers[first[differs]], "with")

    def overlap(self, pool: Ints) -> Iterator[str]:
        """Report the rows whose questions are also in the pool."""
        if (shared := np.isin(self.questions, pool)).any():
            yield self._listing("overlap with the pool", np.array(self._numbers)[shared])

    def _listing(
        self,
        what: str,
        rows: Sequence[int] | Ints,
        earlier: Ints | None = None,
        relation: str = "",
    ) -> str:
        items = [str(row) for row in rows[:_LISTED]]
        if earlier is not None:
            items = [f"{a} ({relation} {b})" for a, b in zip(items, earlier, strict=False)]
        more = f" and {len(rows) - _LISTED:,} more" if len(rows) > _LISTED else ""
        return f"{what}: {self._unit}{'s' * (len(rows) > 1)} {', '.join(items)}{more}"


def _first_equal(values: Ints) -> Ints:
    _, first, group = np.unique(values, return_index=True, return_inverse=True)
    return first[group]
