"""The bundle's own policy, and three controls that each take one thing away from it."""

from collections import Counter
from collections.abc import Sequence

from shotpick import Example
from shotpick.values import as_text
from shotpick_training.evaluation.methods.base import Method
from shotpick_training.evaluation.setup import picks


class PolicyPicks(Method):
    """The bundle's own picks."""

    def select(self, query: Example) -> list[Example]:
        return picks(self.setup.selector, query, self.setup.shots)


class Shuffled(PolicyPicks):
    """The policy's picks in another order, to see whether order matters."""

    def select(self, query: Example) -> list[Example]:
        shown, rng = super().select(query), self.setup.rng("shuffled", query.id)
        shuffled = list(shown)
        while len(shown) > 1 and shuffled == shown:
            rng.shuffle(shuffled)
        return shuffled


class FixedLength(Method):
    """The policy without its early stop, to see whether stopping matters."""

    def select(self, query: Example) -> list[Example]:
        return picks(self.setup.selector, query, self.setup.shots, fixed=True)


class Majority(PolicyPicks):
    """Answers with the picks' commonest output, to see whether the LLM matters."""

    def answer(self, shown: Sequence[Example]) -> str:
        votes = Counter(as_text(example.output) for example in reversed(shown))
        return max(votes, key=votes.__getitem__, default="")
