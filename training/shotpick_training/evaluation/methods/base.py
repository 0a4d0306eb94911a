"""The one interface behind which every method stands."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

from scipy import special

from shotpick import Example
from shotpick_training.evaluation.setup import Ask, Setup, usable
from shotpick_training.scoring.scorer import TrialResult


class Method(ABC):
    """One way to pick examples, for `eval` to compare.

    Making one costs nothing and fixes its plan. `configure` and `select` then carry it out.
    """

    kinds: ClassVar[tuple[str, ...]] = ("label", "choice", "text", "number")
    """The tasks that it is defined for."""
    needs_probabilities: ClassVar[bool] = False
    needs_words: ClassVar[bool] = False
    only_by_name: ClassVar[bool] = False
    """`all` leaves it out, since it downloads a model of its own."""

    upfront_calls = 0
    calls_per_query = 0

    def __init__(self, setup: Setup, ask: Ask, budget: int | None = None) -> None:
        self.setup, self._ask = setup, ask
        self.calls = 0
        self.plan(budget)

    def plan(self, budget: int | None) -> None:  # noqa: B027
        """Set the most calls it will make: within `budget`, or without one, its usual number."""

    def configure(self) -> None:  # noqa: B027
        """Do the work that is needed once, before any query."""

    @abstractmethod
    def select(self, query: Example) -> list[Example]:
        """Pick demonstrations in prompt order, without looking at `query.output`."""

    def answer(self, shown: Sequence[Example]) -> str | None:
        """Return the answer, for a method that gives one without the LLM."""
        return None

    def ask(self, trials: Iterable[tuple[Example, Sequence[Example]]]) -> list[TrialResult]:
        listed = [(query, usable(query, shown)) for query, shown in trials]
        self.calls += len(listed)
        return self._ask(listed)


class Static(Method):
    """Shows every query the same examples."""

    shown: list[Example]

    def select(self, query: Example) -> list[Example]:
        return usable(query, self.shown)


def entropy(probabilities: Iterable[float]) -> float:
    return float(special.entr(list(probabilities)).sum())
