"""Lets an LLM suggest the answers of unlabelled queries."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from shotpick import Example, Selector
from shotpick.progress import Progress
from shotpick_training.errors import BudgetError
from shotpick_training.llm import LLM
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter
from shotpick_training.llm.replies import find_answer, label_form
from shotpick_training.scoring.requests import request_for
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task

_AT_ONCE = 8


def suggest(
    selector: Selector,
    queries: Sequence[Example],
    llm: LLM,
    cache_dir: Path,
    progress: Progress,
    *,
    calls: int,
    usd: float | None = None,
) -> list[str | None]:
    """Ask about the queries in order, while the budget lasts. An unusable answer is None."""
    template = selector.model.template
    template = template.fitted(queries[0]) if template.fields is None else template
    known = [*selector.pool] or [Example(input="?", output=label) for label in template.labels]
    task = infer_task(known, labels=template.labels)
    if task.labels and llm.scoring != "logits":  # It cannot be made to choose, so it is told.
        listed = f"Answer with one of: {', '.join(task.labels)}"
        template = replace(template, instruction=f"{template.instruction}\n{listed}".strip())
    elif not task.labels:  # This metric makes the LLM write an answer, and not rate a given one.
        task = infer_task(known, "text", "token_f1")
    meter = Meter(llm, ReplyCache(cache_dir), task.metric.name).within(calls, usd=usd)
    meter.charge_probes()
    scorer, answers = Scorer(task, template, meter), list[str | None]()
    labels = {label_form(label): label for label in task.labels}
    with (
        progress.stage("Asking the LLM", min(calls, len(queries))) as advance,
        suppress(BudgetError),
    ):
        while part := queries[len(answers) :][: min(_AT_ONCE, calls - meter.used.calls)]:
            found = selector.run([request_for(query, template) for query in part])
            asked = [query.model_copy(update={"output": known[0].output}) for query in part]
            for result in scorer([(q, s.picked()) for q, s in zip(asked, found, strict=True)]):
                said = find_answer(result.answer or "", str(known[0].output))
                answers.append(labels.get(label_form(said)) if labels else said or None)
            advance(len(part))
    return answers + [None] * (len(queries) - len(answers))
