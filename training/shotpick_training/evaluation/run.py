"""Running an evaluation."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from shotpick import Columns, Example, Selector, Template
from shotpick.bundle.fitting import columns_for
from shotpick.errors import expect
from shotpick.pool.segment import QUERY
from shotpick.progress import SILENT, Advance, Progress
from shotpick.prompts.checks import InputCheck
from shotpick.reading import ExampleSource, as_examples
from shotpick_training.errors import TrainingError
from shotpick_training.evaluation import shown, tally
from shotpick_training.evaluation.cascade import measure_cascade
from shotpick_training.evaluation.diagnostics import diagnose
from shotpick_training.evaluation.methods import CHEAP, METHODS, Method
from shotpick_training.evaluation.methods.policy import FixedLength, PolicyPicks
from shotpick_training.evaluation.report import Report
from shotpick_training.evaluation.setup import Setup, permitted, served_tools
from shotpick_training.evaluation.shown import NoLLM, ShownScorer
from shotpick_training.evaluation.trade import lengths, measure_trade
from shotpick_training.evaluation.verdict import Verdict
from shotpick_training.llm import LLM, Reply, llm_for
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter
from shotpick_training.llm.spending import FREE, Price
from shotpick_training.scoring.metrics import Compare, Metric
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import Task, infer_task
from shotpick_training.settings import MIN_BUDGET, EvalSettings
from shotpick_training.summary import Summary

_ROWS_AT_ONCE = 64


def evaluate(
    selector: Selector | str | os.PathLike[str],
    test: ExampleSource,
    *,
    llm: LLM | str | None,
    config_llm: LLM | None = None,
    validation: ExampleSource = (),
    settings: EvalSettings | None = None,
    progress: Progress = SILENT,
    metric: str | Compare | None = None,
    columns: Columns | None = None,
    price: Price | None = None,
) -> Report:
    """Compare a selector with nearest neighbours and other methods.

    Args:
        selector: Or its folder. Its pool, template and number of shots are every method's.
        test: Rows that are not in the pool, in any form that `train` takes.
        llm: Answers the test rows. With None, the score is how often the answer is shown.
        config_llm: What methods consult to choose their examples. Default: `llm`.
        validation: Labelled rows for methods to tune on. Default: pool rows.
        settings: The methods, the budget and the metric.
        progress: Told about each stage.
        metric: A name, or `score(answer, example)` from 0 to 1. Default: as it was trained.
        columns: Which columns to read, where they do not have usual names.
        price: For the money that is saved. Default: the LLM's.
    """
    expect("settings", settings, EvalSettings | None)
    settings = settings or EvalSettings()
    settings = replace(settings, metric=metric or settings.metric)
    selector = selector if isinstance(selector, Selector) else Selector.load(selector)
    template = selector.manifest.template
    test, validation = (_rows(rows, template, columns) for rows in (test, validation))
    if not test:
        raise TrainingError("there are no test rows to evaluate")
    if settings.budget is not None and settings.budget < (
        least := max(MIN_BUDGET, 2 * selector.manifest.max_shots)
    ):
        raise TrainingError(f"--budget must be at least {least}")
    task = _task(selector, settings)
    for example in [*test, *validation]:
        InputCheck(replace(template, labels=()))(example)  # A row may be out of scope.
        task.check(example)
    answering_llm = llm_for(llm, template)
    if not (llm := answering_llm):
        measure = shown.TOOLS_METRIC if template.is_agent else shown.METRIC
        llm, task = NoLLM(), replace(task, metric=Metric(measure, task.metric.compare))
        test = shown.conversations(test) if template.is_agent else test
        llm.chat, llm.price = bool(template.llm_format), FREE
    for model in filter(None, (answering_llm, config_llm)):
        model.check_images(template.images)
        if template.tools:
            model.expect_tools()
    cache = ReplyCache(settings.cache_dir)
    # Each LLM that costs money gets an equal part, so that both together stay within the cap.
    paying = sum(model.price != FREE for model in filter(None, (llm, config_llm)))
    usd = settings.budget_usd and settings.budget_usd / max(1, paying)
    meter = Meter(llm, cache, task.metric.name).within(tokens=settings.budget_tokens, usd=usd)
    meter.charge_probes()
    pinned = [*filter(None, map(selector.pool.get, selector.manifest.pinned))]
    tools_for = partial(served_tools, selector) if template.tools else None
    scorer = config = Scorer(task, template, meter, pinned, tools_for=tools_for)
    if not answering_llm:
        judge = shown.judge_for(template, list(selector.pool), task.kind)
        scorer = ShownScorer(**vars(scorer), judge=judge, counter=selector.model.counter)
    if config_llm:
        config_meter = Meter(config_llm, cache, task.metric.name).within(usd=usd)
        config = Scorer(task, template, config_meter, pinned, tools_for=tools_for)
    setup = Setup(selector, task, len(test), validation, settings.seed, progress)
    rival, other = _rival(settings.against)
    names = _method_names(settings.methods, setup, config.meter.llm)
    if rival != "knn":
        named = _method_names(["policy", *([] if other else [rival])], setup, config.meter.llm)
        names = list(dict.fromkeys([*names, *named]))
    methods = {name: METHODS[name](setup, config, settings.budget) for name in names}
    if not answering_llm:
        methods = _without_an_llm(methods, settings.methods, consulting=bool(config_llm))
    trades = "policy" in methods and (settings.lengths or not (settings.methods and answering_llm))
    scorers = dict.fromkeys(methods, scorer)
    if other:  # As it would be served: with its own pool, template and pinned examples.
        methods[rival] = PolicyPicks(Setup(other, task, len(test)), config)
        own = [*filter(None, map(other.pool.get, other.manifest.pinned))]
        scorers[rival] = replace(
            scorer,
            template=other.manifest.template,
            pinned=own,
            tools_for=tools_for and partial(served_tools, other),
        )

    configuring = sum(m.upfront_calls + m.calls_per_query * len(test) for m in methods.values())
    answering = len(test) * sum(method.answer([]) is None for method in methods.values())
    answering = (answering + trades * 2 * len(lengths(setup)) * len(test)) * bool(answering_llm)
    progress.note(f"Task: {task}\nLLM: {llm}")
    progress.note(
        f"At most {answering + configuring:,} LLM calls: {answering:,} to answer {len(test):,} "
        f"rows, and {configuring:,} for {config.meter.llm.name} to configure methods. "
        "Repeated and cached calls are free."
    )
    runs = {}
    for name, method in methods.items():
        with progress.stage(name, len(test)) as advance:
            runs[name] = _run(method, test, scorers[name], config.meter.llm.name, advance)
    kept = [
        i for i in range(len(test)) if not any(run.outcomes[i].skipped for run in runs.values())
    ]
    if not kept:
        raise TrainingError(f"{llm.name} refused every test row")
    test, runs = [test[i] for i in kept], {name: run.only(kept) for name, run in runs.items()}
    skipped = [f"Left out the row {row!r}: {why}." for row, why in scorer.health.refused.items()]
    has_policy, price = "policy" in runs, price or llm.price
    trade = measure_trade(setup, test, scorer) if trades else None
    scored = runs["policy"].outcomes if has_policy and answering_llm else None
    skipped += [trade.cut_short] if trade and trade.cut_short else []
    return Report(
        selector=selector.name,
        version=selector.manifest.version,
        llm=llm.name,
        task=task.kind,
        metric=task.metric.name,
        lower_is_better=task.metric.lower_is_better,
        rows=len(test),
        max_shots=setup.shots,
        seed=settings.seed,
        budget=settings.budget,
        methods={
            name: tally.method_report(
                run,
                runs["knn"],
                task.metric,
                llm.name,
                diagnose(methods[name].setup, test, run.shown),
            )
            for name, run in runs.items()
        },
        most_picked=tally.most_picked(runs["policy"]) if has_policy else [],
        won=tally.contests(test, runs, "policy", rival, task.metric) if has_policy else [],
        lost=tally.contests(test, runs, rival, "policy", task.metric) if has_policy else [],
        notes=[*_notes(selector, test, runs, settings), *skipped],
        trade=trade,
        cascade=measure_cascade(selector, test, None if task.metric.lower_is_better else scored),
        usd_per_million_tokens=price.input if price else None,
        against=rival,
        verdict=Verdict.of(
            runs["policy"].scores,
            runs[rival].scores,
            against=rival,
            margin=settings.margin,
            lower_is_better=task.metric.lower_is_better,
        )
        if has_policy
        else None,
        both_wrong=tally.both_wrong(test, runs, rival, task.metric) if has_policy else [],
    )


def _rows(given: ExampleSource, template: Template, columns: Columns | None) -> list[Example]:
    """Read labelled rows.

    For a pool of text inputs, a row's `context` is shown as `/select` shows it.
    """
    rows = list(as_examples(given, replace(columns_for(template, columns), own_tools=True)))
    for i, row in enumerate(rows):
        if (
            template.fields == ()
            and isinstance(row.input, dict)
            and len(row.input) == 2
            and "context" in row.input
        ):
            (question,) = (value for name, value in row.input.items() if name != "context")
            metadata = row.metadata | {"context": row.input["context"]}
            rows[i] = row.model_copy(update={"input": question, "metadata": metadata})
    return rows


def _without_an_llm(
    methods: dict[str, Method], named: Sequence[str], *, consulting: bool
) -> dict[str, Method]:
    """Keep the methods that only pick examples. Without `consulting`, they may ask no LLM."""

    def fits(method: Method) -> bool:
        asks = method.upfront_calls or method.calls_per_query
        return method.answer([]) is None and (consulting or not asks)

    if unfit := [name for name in named if name in methods and not fits(methods[name])]:
        raise TrainingError(f"the method {unfit[0]!r} cannot be scored with --llm none")
    return {name: method for name, method in methods.items() if fits(method)}


def _rival(against: str | os.PathLike[str] | Selector) -> tuple[str, Selector | None]:
    if isinstance(against, str) and (against in METHODS or not Path(against).exists()):
        return against, None
    other = against if isinstance(against, Selector) else Selector.load(against)
    return f"bundle {other.name}", other


def _task(selector: Selector, settings: EvalSettings) -> Task:
    """Find the task as the bundle was trained, unless the settings say otherwise."""
    kind: str | None = settings.task
    metric = settings.metric
    if not kind and (trained := Summary.of(selector.manifest)):
        kind, metric = trained.task, metric or (None if settings.database else trained.metric)
    if (
        isinstance(metric, str) and ":" in metric and not settings.metric
    ):  # A bundle never gets to run code.
        raise TrainingError(
            f"this bundle was trained with --metric {metric}; pass --metric here too"
        )
    return infer_task(
        list(selector.pool),
        kind,
        metric,
        tools=selector.manifest.template.tools,
        database=settings.database,
        labels=selector.manifest.template.labels,
    )


def _method_names(wanted: Sequence[str], setup: Setup, config_llm: LLM) -> list[str]:
    def obstacle(name: str) -> str | None:
        if name not in METHODS:
            return f"is unknown; use all, or some of {', '.join(METHODS)}"
        if setup.task.kind not in METHODS[name].kinds:
            return f"needs a {' or '.join(METHODS[name].kinds)} task, not {setup.task.kind}"
        if METHODS[name].needs_probabilities and config_llm.scoring == "text":
            return f"needs probabilities, which {config_llm.name} does not give; use --config-llm"
        if METHODS[name].needs_words and setup.selector.manifest.template.images:
            return "matches words, and these examples are told apart by their images"
        if name == "knn-tuned" and not setup.selector.manifest.encoder.tuned:
            return "needs a bundle trained with --tune-encoder"
        return None

    if not wanted or list(wanted) == ["all"]:
        offered = METHODS if wanted else CHEAP
        return [name for name in offered if not (obstacle(name) or offered[name].only_by_name)]
    for name in wanted:
        if problem := obstacle(name):
            raise TrainingError(f"the method {name!r} {problem}")
    return list(dict.fromkeys([*wanted, "knn"]))


def _run(
    method: Method, test: Sequence[Example], scorer: Scorer, config_name: str, advance: Advance
) -> tally.MethodRun:
    method.configure()
    upfront = method.calls
    shown, outcomes, seconds = [], [], []
    for start in range(0, len(test), _ROWS_AT_ONCE):
        trials = []
        for query in test[start : start + _ROWS_AT_ONCE]:
            began = time.perf_counter()
            picked = method.select(query)
            seconds.append(time.perf_counter() - began)
            trials.append((query, permitted(method.setup.selector, query, picked)))
        shown += [examples for _, examples in trials]
        if method.answer([]) is None:
            outcomes += scorer(trials)
        else:
            outcomes += [scorer.outcome(q, Reply(0, 0, method.answer(e))) for q, e in trials]
        advance(len(trials))
    per_query = method.calls - upfront
    trained = Summary.of(method.setup.selector.manifest)
    if trained and isinstance(method, PolicyPicks | FixedLength):
        upfront, config_name = trained.llm_calls, trained.llm
    return tally.MethodRun(shown, outcomes, seconds, upfront, per_query, config_name)


def _notes(
    selector: Selector,
    test: Sequence[Example],
    runs: dict[str, tally.MethodRun],
    settings: EvalSettings,
) -> list[str]:
    notes = []
    pooled = set(selector.pool.facts[QUERY].tolist())
    if repeated := sum(e.question_hash in pooled for e in test):
        notes.append(
            f"{repeated} of the test rows are also in the pool. None was shown to itself, but a "
            "trained policy has seen them, which flatters it."
        )
    if settings.budget and "policy" in runs and runs["policy"].upfront_calls > settings.budget:
        notes.append(
            f"The policy was trained with {runs['policy'].upfront_calls:,} calls, more than the "
            f"others' {settings.budget:,}. Train it with the same --budget for a fair table."
        )
    for name, run in runs.items():
        if count := sum(outcome.unparseable for outcome in run.outcomes):
            notes.append(f"{name}: {count} answers could not be read, and count as wrong.")
    return notes
