"""Scoring without an LLM: whether a prompt shows the query's answer."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from shotpick import Example, Template
from shotpick.model import texts_of
from shotpick.prompts.tokens import TokenCounter
from shotpick.values import as_text
from shotpick_training.errors import TrainingError
from shotpick_training.llm import LLM, Call, Reply
from shotpick_training.methods.compose.vocabulary import learn_vocabulary
from shotpick_training.scoring.scorer import Scorer, Trial, TrialResult

METRIC = "answer shown"

Likeness = Callable[[Example], Hashable]
"""Equal for examples that show each other's answer."""


class NoLLM(LLM):
    name, scoring = "none", "text"

    def __str__(self) -> str:
        return "none, so the score is how often a pick shows the answer"

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Reply]]:
        raise TrainingError("a method that was named needs an LLM; give --llm or --config-llm")


def likeness(template: Template, pool: Sequence[Example], kind: str) -> Likeness:
    """Compare whole outputs, or for text their shapes: all but what is copied from the input."""
    if kind != "text":
        return lambda example: as_text(example.output)
    vocabulary = learn_vocabulary(*texts_of(template, pool))

    def shape(example: Example) -> Hashable:
        (question,), (answer,) = texts_of(template, [example])
        return (*(unit.text for unit in vocabulary.units(question, answer)),)

    return shape


@dataclass(frozen=True, kw_only=True)
class ShownScorer(Scorer):
    alike: Likeness
    counter: TokenCounter

    def __call__(self, trials: Sequence[Trial]) -> list[TrialResult]:
        sizes = self.counter.count([self.call(*trial).text for trial in trials])
        hits = [self.alike(q) in map(self.alike, [*self.pinned, *shown]) for q, shown in trials]
        return [
            TrialResult(float(hit), float(hit), size, "shown" if hit else "not shown")
            for hit, size in zip(hits, sizes, strict=True)
        ]
