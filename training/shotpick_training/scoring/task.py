"""What kind of task a pool poses."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from shotpick import Example
from shotpick.prompts.tokens import estimate_tokens
from shotpick.schema.values import as_number, as_text
from shotpick_training.errors import TrainingError
from shotpick_training.scoring.metrics import WORD, Metric, find_metric

KINDS = ("label", "choice", "text", "number")
_MAX_LABELS = 1000


@dataclass(frozen=True)
class Task:
    kind: str
    metric: Metric
    labels: tuple[str, ...]
    """Every output of a `label` task, as text."""
    span: float
    """The range of a `number` task's outputs."""
    max_tokens: int
    one_line: bool

    def __str__(self) -> str:
        detail = f", {len(self.labels)} labels" if self.labels else ""
        return f"{self.kind}{detail}, scored by {self.metric.name}"

    def options(self, example: Example) -> tuple[str, ...]:
        """The answers among which the LLM chooses; none where it writes freely."""
        return tuple(dict.fromkeys(example.choices or ())) if self.kind == "choice" else self.labels

    def check(self, example: Example) -> None:
        """Refuse a row that this task cannot score."""
        if self.kind == "number" and as_number(example.output) is None:
            raise TrainingError(
                f"the task is number, but example {example.id!r} has the output "
                f"{example.output!r}; correct it, or set --task"
            )
        if self.kind == "choice" and as_text(example.output) not in self.options(example):
            raise TrainingError(
                f"the task is choice, but the output of example {example.id!r} is not one of "
                "its choices; correct it, or set --task"
            )


def infer_task(
    examples: Sequence[Example], kind: str | None = None, metric: str | None = None
) -> Task:
    """The task of a pool. `kind` and `metric` override what is inferred."""
    outputs = [as_text(example.output) for example in examples]
    kind = kind or ("number" if metric == "mae" else _infer_kind(examples, outputs))
    if kind not in KINDS:
        raise TrainingError(f"unknown task {kind!r}; use {', '.join(KINDS)}")
    labels = tuple(sorted(set(outputs))) if kind == "label" else ()
    if len(labels) > _MAX_LABELS:
        raise TrainingError(
            f"{len(labels):,} labels are over the limit of {_MAX_LABELS:,}; use --task text"
        )
    numbers = [n for example in examples if (n := as_number(example.output)) is not None]
    low, high = min(numbers, default=0), max(numbers, default=1)
    task = Task(
        kind,
        find_metric(metric or _default_metric(kind, examples, outputs), low, high),
        labels,
        span=high - low or 1,
        max_tokens=min(1024, max(map(estimate_tokens, set(outputs))) + 4),
        one_line=not any("\n" in output for output in outputs),
    )
    for example in examples:
        task.check(example)
    return task


def _infer_kind(examples: Sequence[Example], outputs: list[str]) -> str:
    if all(example.choices for example in examples):
        return "choice"
    counts = Counter(outputs)
    # The share of outputs seen once estimates how often a new query needs an unseen one.
    closed = sum(count == 1 for count in counts.values()) <= 0.1 * len(outputs)
    numbers = [as_number(example.output) for example in examples]
    if None not in numbers:
        codes = closed and len(counts) <= 20 and all(n and n.is_integer() for n in numbers if n)
        return "label" if codes else "number"
    structured = any(isinstance(example.output, dict | list) for example in examples)
    short = statistics.median(len(output) for output in counts) <= 60
    return "label" if closed and short and not structured and len(counts) <= _MAX_LABELS else "text"


def _default_metric(kind: str, examples: Sequence[Example], outputs: list[str]) -> str:
    if kind != "text":
        return "mae" if kind == "number" else "accuracy"
    if all(isinstance(example.output, dict | list) for example in examples):
        return "json"
    long = statistics.median(len(WORD.findall(output)) for output in outputs) > 12
    return "token_f1" if long else "exact_match"
