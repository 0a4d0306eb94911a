"""The bundle's own policy, and three controls that each take one thing away from it."""

from collections import Counter
from collections.abc import Sequence

from shotpick import Example
from shotpick.values import as_text
from shotpick_training.evaluation.methods.base import Method
from shotpick_training.evaluation.setup import picks


class PolicyPicks(Method):
    def select(self, query: Example) -> list[Example]:
        return picks(self.setup.selector, query, self.setup.shots)


class Shuffled(PolicyPicks):
    """Does order matter? The same picks, in another order wherever there is one."""

    def select(self, query: Example) -> list[Example]:
        shown, rng = super().select(query), self.setup.rng("shuffled", query.id)
        shuffled = list(shown)
        while len(shown) > 1 and shuffled == shown:
            rng.shuffle(shuffled)
        return shuffled


class FixedLength(Method):
    """Does EOS matter? The policy, made to fill every slot."""

    def select(self, query: Example) -> list[Example]:
        return picks(self.setup.selector, query, self.setup.shots, fixed=True)


class Majority(PolicyPicks):
    """Does the LLM matter? The picks' commonest output; in a tie, the one nearest the query."""

    def answer(self, shown: Sequence[Example]) -> str:
        votes = Counter(as_text(example.output) for example in reversed(shown))
        return max(votes, key=votes.__getitem__, default="")
