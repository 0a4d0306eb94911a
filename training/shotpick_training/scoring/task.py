"""What kind of task a pool poses."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shotpick import Example
from shotpick.limits import MAX_LABELS
from shotpick.prompts.tokens import estimate_tokens
from shotpick.schema.kinds import infer_kind
from shotpick.values import as_number, as_text
from shotpick.values.tools import Tool, parsed
from shotpick_training.errors import TrainingError
from shotpick_training.scoring.metrics import WORD, Compare, Metric, find_metric
from shotpick_training.scoring.numbers import FINAL_MARK, final_value
from shotpick_training.scoring.sql import looks_like_sql

KINDS = ("label", "choice", "text", "number")
_WRITTEN = ("tool_call", "sql", "json_f1", "set", "final_number")
_CODE_SIGN = re.compile(r"[(){}\[\]<>=_|]")
_MANY_VALUES = 6  # With more in an output, hardly any answer is wholly right.


@dataclass(frozen=True)
class Task:
    """The kind of output that a pool has, and how answers to it are scored."""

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
        """Return the answers among which the LLM chooses; none where it writes freely."""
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
    examples: Sequence[Example],
    kind: str | None = None,
    metric: str | Compare | None = None,
    *,
    tools: Sequence[Tool] = (),
    database: Path | None = None,
    labels: Sequence[str] = (),
) -> Task:
    """Return the task of a pool. `kind`, `metric` and `labels` override what is inferred."""
    if labels and kind not in (None, "label"):
        raise TrainingError(f"--labels makes the task label, but --task is {kind}")
    kind = "label" if labels else kind
    outputs = [as_text(example.output) for example in examples]
    if database and not metric and not all(map(looks_like_sql, outputs)):
        raise TrainingError("--database is for outputs that are SQL queries")
    metric = metric or ("tool_call" if tools else "sql" if database else None)
    if not (metric or kind) and _are_sets([parsed(example.output) for example in examples]):
        metric = "set"
    kind = kind or ("text" if metric in _WRITTEN else None)
    kind = kind or ("number" if metric == "mae" else infer_kind(examples))
    if kind not in KINDS:
        raise TrainingError(f"unknown task {kind!r}; use {', '.join(KINDS)}")
    labels = tuple(sorted({*outputs, *labels})) if kind == "label" else ()
    if len(labels) > MAX_LABELS:
        raise TrainingError(
            f"{len(labels):,} labels are over the limit of {MAX_LABELS:,}; use --task text"
        )
    numbers = [n for example in examples if (n := as_number(example.output)) is not None]
    low, high = min(numbers, default=0), max(numbers, default=1)
    task = Task(
        kind,
        find_metric(metric or _default_metric(kind, examples, outputs), low, high, database, tools),
        labels,
        span=high - low or 1,
        max_tokens=min(1024, max(map(estimate_tokens, {*outputs, *labels})) + 4),
        one_line=not any("\n" in output for output in outputs),
    )
    for example in examples:
        task.check(example)
    return task


def _default_metric(kind: str, examples: Sequence[Example], outputs: list[str]) -> str:
    if kind != "text":
        return "mae" if kind == "number" else "accuracy"
    if all(isinstance(parsed(example.output), dict | list) for example in examples):
        many = statistics.median(output.count(",") + 1 for output in outputs) > _MANY_VALUES
        return "json_f1" if many else "json"
    if all(_ends_in_a_number(output) for output in outputs):
        return "final_number"
    long = statistics.median(len(WORD.findall(output)) for output in outputs) > 12
    return "token_f1" if long and not _are_programs(outputs) else "exact_match"


def _are_programs(outputs: list[str]) -> bool:
    """Tell code from prose. A program is right or wrong, however many of its words are right."""
    signs = (len(_CODE_SIGN.findall(text)) / max(1, len(WORD.findall(text))) for text in outputs)
    return statistics.median(signs) > 0.2 or all(
        looks_like_sql(text) and re.search(r"(?i)\sfrom\s", text) for text in outputs
    )


def _are_sets(outputs: list[object]) -> bool:
    """Tell lists of labels: they come from a small stock, and none is in one list twice."""
    lists = [items for items in outputs if isinstance(items, list)]
    if len(lists) < len(outputs) or any(not isinstance(i, str) for items in lists for i in items):
        return False
    counts = Counter(item for items in lists for item in items)
    once = sum(count == 1 for count in counts.values())
    return once <= 0.1 * counts.total() and all(len({*items}) == len(items) for items in lists)


def _ends_in_a_number(output: str) -> bool:
    *working, result = FINAL_MARK.split(output)
    return bool(working) and len(result.split()) <= 3 and final_value(output) is not None
