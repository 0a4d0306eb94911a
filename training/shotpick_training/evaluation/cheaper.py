"""Tells how often a cheaper model agrees with the one whose calls a bundle has learned."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from pydantic import BaseModel

from shotpick import Example, Selector, Template
from shotpick.learning.certifying import SCORED_WRONG, held_back
from shotpick.progress import SILENT, Progress
from shotpick.traffic.answers import as_value
from shotpick.traffic.kinds import Learned
from shotpick.values import as_text
from shotpick_training.errors import TrainingError
from shotpick_training.llm import LLM
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter
from shotpick_training.llm.spending import hosted_price
from shotpick_training.scoring.health import Health
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task
from shotpick_training.settings import EvalSettings

_ROWS_AT_ONCE = 16


class Way(BaseModel):
    """One way to answer a kind of call."""

    name: str
    agreement: float | None
    """The share of held-back calls that it answers as the recorded model did."""
    input_tokens: float | None
    usd_per_thousand: float | None


class CheaperReport(BaseModel):
    """The recorded model beside a cheaper one, with and without examples."""

    format: int = 1
    rows: int
    metric: str
    ways: list[Way]

    def table(self) -> list[list[str]]:
        def cell(value: float | None, form: str) -> str:
            return "" if value is None else format(value, form)

        rows = (
            [
                w.name,
                cell(w.agreement, ".1%"),
                cell(w.input_tokens, ",.0f"),
                cell(w.usd_per_thousand, ".3f"),
            ]
            for w in self.ways
        )
        return [["model", "agrees", "input tokens", "$ for 1,000 calls"], *rows]


def compare_cheaper(
    selector: Selector,
    llm: LLM,
    settings: EvalSettings,
    rows: slice = slice(None),
    progress: Progress = SILENT,
) -> CheaperReport:
    """Ask `llm` the held-back calls as the gateway would: in their own template and JSON."""
    if not (learned := selector.manifest.learned):
        raise TrainingError(
            "name a file of test rows; only a bundle from `shotpick learn` has its own"
        )
    if not (held := [one for one in held_back(selector) if SCORED_WRONG not in one.metadata][rows]):
        raise TrainingError(
            "this bundle holds back no calls to test on; record more, and learn again"
        )
    tools, every = selector.model.template.tools, _as_called(learned, [*selector.pool, *held])
    kind = "label" if learned.certificate else "text"
    task = infer_task(every, kind, settings.metric, tools=tools, database=settings.database)
    if kind == "text" and task.metric.name in ("token_f1", "json_f1") and not settings.metric:
        task = infer_task(
            every, kind, task.metric.name.replace("token_f1", "exact_match").removesuffix("_f1")
        )
    if tools:
        llm.expect_tools()
    meter = Meter(llm, ReplyCache(settings.cache_dir), task.metric.name)
    meter = meter.within(tokens=settings.budget_tokens, usd=settings.budget_usd)
    form = learned.answer_schema
    schema = f"Answer in JSON with this schema: {as_text(form)}" if form else ""
    told = (
        learned.system
        if kind == "label" and task.labels and _lists_labels(learned, selector)
        else "\n".join(filter(None, [learned.system, schema]))
    )
    template = replace(Template(instruction=told, tools=tools, chat=not tools), fields=())
    scorer = Scorer(task, template, meter, health=Health(must_be_readable=False))
    picks = [found.picked() for found in selector.select_many(call.input for call in held)]
    written_tokens = learned.tokens[1] if learned.tokens else 0
    ways = [_recorded(learned)]
    nothing: list[list[Example]] = [[] for _ in held]
    for name, shown in [("no examples", nothing), ("with examples", picks)]:
        queries = [
            c.model_copy(update={"metadata": {"placement": "turns"}})
            for c in _as_called(learned, held)
        ]
        trials, results = (
            [*zip(queries, (_as_called(learned, own) for own in shown), strict=True)],
            [],
        )
        with progress.stage(name, len(trials)) as advance:
            for start in range(0, len(trials), _ROWS_AT_ONCE):
                results += scorer(trials[start : start + _ROWS_AT_ONCE])
                advance(len(trials[start : start + _ROWS_AT_ONCE]))
        agreement = fmean(
            float(result.score >= 1 or as_value(result.answer) == as_value(query.output))
            for query, result in zip(queries, results, strict=True)
        )
        read, cost = fmean(result.prompt_tokens for result in results), llm.price
        usd = 1000 * cost.of(round(read), round(written_tokens)) if cost else None
        ways.append(
            Way(
                name=f"{llm.name}, {name}",
                agreement=agreement,
                input_tokens=read,
                usd_per_thousand=usd,
            )
        )
    return CheaperReport(rows=len(held), metric=task.metric.name, ways=ways)


def _as_called(learned: Learned, examples: Sequence[Example]) -> list[Example]:
    return [learned.as_called(one, *learned.template) for one in examples]


def _lists_labels(learned: Learned, selector: Selector) -> bool:
    """Tell whether the prompt itself says how to answer. If not, the schema has to."""
    prompt = learned.system + "".join(learned.template)
    return (
        all(as_text(example.output) in prompt for example in selector.pool)
        and (learned.field or "") in prompt
    )


def _recorded(learned: Learned) -> Way:
    price = hosted_price(learned.model)
    read, wrote = learned.tokens or (None, 0)
    usd = 1000 * price.of(round(read), round(wrote)) if price and read else None
    return Way(
        name=f"{learned.model or 'the LLM'}, as recorded",
        agreement=None,
        input_tokens=read,
        usd_per_thousand=usd,
    )
