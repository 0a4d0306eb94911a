"""Asking the LLM a query with some demonstrations, and scoring what comes back."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import softmax

from shotpick import Example, Template
from shotpick.conversations.episode import tools_called
from shotpick.prompts.formats import formatted_for
from shotpick.schema.examples import ACCEPTED
from shotpick.values import as_text
from shotpick.values.tools import Tool, tool_names
from shotpick_training.llm import Call, Reply
from shotpick_training.llm.meter import Meter
from shotpick_training.llm.replies import find_answer, label_form
from shotpick_training.llm.thinking import after_thinking
from shotpick_training.scoring.health import Health
from shotpick_training.scoring.numbers import first_number
from shotpick_training.scoring.requests import request_for
from shotpick_training.scoring.task import Task

_CALL_TOKENS = 100  # For a native call's framing, and the few words that models say before it.
Trial = tuple[Example, Sequence[Example]]
"""A query, and its demonstrations in prompt order."""


@dataclass(frozen=True)
class TrialResult:
    """How the LLM did on one query with one set of examples."""

    score: float
    """The task's metric."""
    reward: float
    """From 0 to 1, higher is better; smoother than the score where the LLM gives probabilities."""
    prompt_tokens: int
    answer: str | None
    """None when teacher forcing showed only that the answer would be wrong."""
    probabilities: tuple[float, ...] = ()
    """Over the query's options, if it has any."""
    unparseable: bool = False
    tokens: tuple[tuple[int, float], ...] = ()
    """For each token of the right answer, and its end: where it ends, and its own reward."""
    skipped: bool = False
    """The provider refused. The reward is then its batch's mean, which teaches nothing."""


@dataclass(frozen=True)
class Scorer:
    """Asks the LLM queries with their examples, and scores its answers."""

    task: Task
    template: Template
    meter: Meter
    pinned: Sequence[Example] = ()
    """They open every prompt, as in serving."""
    health: Health = field(default_factory=Health)

    tools_for: Callable[[Example], Sequence[Tool]] | None = None
    """Gives the tools that a query would be served. Default: the template's."""

    def __call__(self, trials: Sequence[Trial]) -> list[TrialResult]:
        replies = self.meter.ask([self.call(*trial) for trial in trials])
        outcomes = [self.outcome(q, reply) for (q, _), reply in zip(trials, replies, strict=True)]
        for (query, _), reply, outcome in zip(trials, replies, outcomes, strict=True):
            labels = [label_form(option) for option in self.task.options(query)]
            no_label = (
                labels
                and not outcome.score
                and reply.text is not None
                and label_form(find_answer(self._answer(reply), labels[0])) not in labels
            )
            self.health.note(
                query, reply.refused, reply.text if outcome.unparseable or no_label else None
            )
        self.health.check(self.meter.llm.name)
        usual = statistics.fmean([o.reward for o in outcomes if not o.skipped] or [0.5])
        return [replace(o, reward=usual) if o.skipped else o for o in outcomes]

    def call(self, query: Example, shown: Sequence[Example]) -> Call:
        task, template = self.task, self.template
        if self.pinned:
            opening = {
                e.content_hash: e for e in self.pinned if e.question_hash != query.question_hash
            }
            shown = [*opening.values(), *(e for e in shown if e.content_hash not in opening)]
        answers = task.options(query)
        alone = ACCEPTED not in query.metadata
        if not answers and task.metric.name == "exact_match" and task.one_line and alone:
            answers = (as_text(query.output),)
        outputs = {as_text(example.output) for example in shown}
        likely = tuple(i for i, label in enumerate(task.labels) if label in outputs)
        placement = query.metadata.get("placement")
        request = request_for(
            query,
            template,
            format="messages" if self.meter.llm.chat else "text",
            placement=placement if placement in ("inline", "turns", "note") else None,
        )
        served = formatted_for(template, request, shown)
        if self.meter.llm.chat:
            # Chat models wrap answers in fences and spread JSON over lines, so allow more.
            room = task.max_tokens * (1 if answers else 2)
            room += _CALL_TOKENS * bool(template.tools)
            tools = self._tools(query, shown, request.max_tools)
            return Call(served["messages"], answers, likely, room, tools=tools)
        return Call(
            served["prompt"],
            tuple(template.answer(answer).rstrip("\n") for answer in answers),
            likely,
            task.max_tokens + len(template.tail),
            self._stop(),
        )

    def _tools(self, query: Example, shown: Sequence[Example], most: int) -> tuple[Tool, ...]:
        """Choose the tools to send. Training, which has no selector yet, keeps the called ones."""
        if self.tools_for:
            return (*self.tools_for(query),)
        brought = [tool for example in (query, *shown) for tool in example.tools or ()]
        every = [*self.template.tools, *brought]
        tools = dict(zip(tool_names(every), every, strict=True))
        called = {name for example in (query, *shown) for name in tools_called(example.output)}
        kept = {*sorted(tools, key=lambda name: name not in called)[:most]}
        return (*(tool for name, tool in tools.items() if name in kept),)

    def _answer(self, reply: Reply) -> str:
        return (
            after_thinking(reply.text or "")
            .strip()
            .removesuffix(self.template.tail.strip())
            .strip()
        )

    def _stop(self) -> str:
        template = self.template
        if self.task.one_line and "\n" not in template.tail.rstrip("\n"):
            return "\n"
        return template.separator + template.text.partition("{")[0].rstrip()

    def outcome(self, query: Example, reply: Reply) -> TrialResult:
        options, gold = self.task.options(query), as_text(query.output)
        metric = self.task.metric
        if reply.refused:
            return TrialResult(0.0, 0.0, reply.prompt_tokens, None, skipped=True)
        if reply.logprobs is not None and options:
            logprobs = np.array(reply.logprobs)
            answer = options[int(logprobs.argmax())]
            score = reward = metric.compare(answer, query)
            if metric.name in ("accuracy", "exact_match") and gold in options:
                score = float(answer == gold) if ACCEPTED not in query.metadata else score
                reward = _label_reward(logprobs, options.index(gold))
            elif metric.lower_is_better:
                reward = max(0.0, 1 - score / self.task.span)
            return TrialResult(
                score, reward, reply.prompt_tokens, answer, (*softmax(logprobs).tolist(),)
            )
        if reply.logprobs is not None:
            score = float(bool(reply.greedy))
            reward = (score + math.exp(reply.logprobs[0] / 2)) / 2
            steps = reply.steps or []
            gap = (
                0
                if self.meter.llm.chat
                else len(self.template.answer("")) - len(self.template.tail)
            )
            tokens = tuple((end - gap, (top + math.exp(p / 2)) / 2) for end, p, top in steps)
            return TrialResult(
                score, reward, reply.prompt_tokens, gold if score else None, tokens=tokens
            )
        answer = self._answer(reply)
        score = metric.compare(answer, query)
        if metric.lower_is_better:
            reward = max(0.0, 1 - score / self.task.span)
            return TrialResult(
                score, reward, reply.prompt_tokens, answer, (), first_number(answer) is None
            )
        hits = [float(label_form(o) == label_form(find_answer(answer, o))) for o in options]
        spread = tuple(hit / sum(hits) if any(hits) else 1 / len(hits) for hit in hits)
        reward = metric.credit(answer, query) if metric.credit else score
        readable = any(hits) if hits else metric.readable(answer, query)
        return TrialResult(
            score, reward, reply.prompt_tokens, answer, spread, not (readable or score)
        )


def _label_reward(logprobs: np.ndarray, gold: int) -> float:
    """Reward half for ranking the right label first, and half for being sure to write it.

    Both halves level off once the answer is safe, so that more shots stop paying there. Ranking
    alone would accept a prompt after which the LLM writes something that is no label at all.
    """
    return (float(softmax(2 * logprobs)[gold]) + min(1.0, 2 * math.exp(logprobs[gold]))) / 2
