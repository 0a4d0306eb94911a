"""Scoring without an LLM: whether a prompt shows the query's answer."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from shotpick import Example, Template
from shotpick.conversations.episode import tools_called
from shotpick.model import texts_of
from shotpick.prompts.tokens import TokenCounter
from shotpick.schema.examples import conversation_of
from shotpick.values import as_text
from shotpick_training.errors import TrainingError
from shotpick_training.llm import LLM, Call, Reply
from shotpick_training.methods.compose.vocabulary import learn_vocabulary
from shotpick_training.scoring.scorer import Scorer, Trial, TrialResult
from shotpick_training.scoring.structured import f1

METRIC, TOOLS_METRIC = "answer shown", "tools shown"

Likeness = Callable[[Example], Hashable]
"""Equal for examples that show each other's answer."""
Judge = Callable[[Example, Sequence[Example]], tuple[float, str]]
"""From a query and its examples to their score, and what a report shows as the answer."""


class NoLLM(LLM):
    """Stands in for the LLM under `--llm none`, and refuses every call."""

    name, scoring = "none", "text"

    def __str__(self) -> str:
        return "none, so the score is what the examples show"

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


def conversations(steps: Sequence[Example]) -> list[Example]:
    """Make one row of each conversation: its first call's step, with its tools as the output."""
    first: dict[str, Example] = {}
    called = defaultdict[str, set[str]](set)
    for step in steps:
        if tools := tools_called(step.output):
            first.setdefault(conversation_of(step.id), step)
            called[conversation_of(step.id)] |= tools
    if not first:
        raise TrainingError("no test conversation calls a tool, so --llm none has nothing to score")
    return [step.model_copy(update={"output": sorted(called[c])}) for c, step in first.items()]


def judge_for(template: Template, pool: Sequence[Example], kind: str) -> Judge:
    """Choose how prompts are scored: an agent's by their tools, and others by their answers."""
    return (
        _tools_shown
        if template.is_agent
        else partial(_answer_shown, likeness(template, pool, kind))
    )


def _tools_shown(query: Example, shown: Sequence[Example]) -> tuple[float, str]:
    """Score the tools that the examples call against those of a row from `conversations`."""
    tools = sorted({name for example in shown for name in tools_called(example.output)})
    return f1(Counter(tools), Counter(query.output)), ", ".join(tools) or "no tool"


def _answer_shown(alike: Likeness, query: Example, shown: Sequence[Example]) -> tuple[float, str]:
    """Score 1 if an example shows the query's answer, and else 0."""
    return (1.0, "shown") if alike(query) in map(alike, shown) else (0.0, "not shown")


@dataclass(frozen=True, kw_only=True)
class ShownScorer(Scorer):
    """Scores prompts by what they show, and calls no LLM."""

    judge: Judge
    counter: TokenCounter

    def __call__(self, trials: Sequence[Trial]) -> list[TrialResult]:
        sizes = self.counter.count([self.call(*trial).text for trial in trials])
        judged = (self.judge(query, [*self.pinned, *shown]) for query, shown in trials)
        return [
            TrialResult(score, score, size, said)
            for (score, said), size in zip(judged, sizes, strict=True)
        ]
