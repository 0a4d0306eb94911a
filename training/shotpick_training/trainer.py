"""`train`: from examples to a bundle."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch

from shotpick import Columns, Selector, Template
from shotpick.agents import actions
from shotpick.bundle import Manifest, Model, check_destination, write_bundle
from shotpick.bundle.fitting import as_template, columns_for, fit_template
from shotpick.bundle.pinning import choose_pinned
from shotpick.errors import expect
from shotpick.progress import SILENT, Progress
from shotpick.prompts.checks import InputCheck
from shotpick.prompts.tokens import TokenCounter
from shotpick.reading import ExampleSource, as_examples, hints_of, origin_of
from shotpick.runtime.device import resolve_device
from shotpick_training.data.experience import Experience
from shotpick_training.data.rows import TrainingRows
from shotpick_training.data.split import sample_rows
from shotpick_training.errors import TrainingError
from shotpick_training.export import check_export, export_policy
from shotpick_training.llm import LLM, llm_for
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.dry import DryLLM
from shotpick_training.llm.meter import Meter, Usage
from shotpick_training.methods.actions import learn_actions
from shotpick_training.methods.base import Run
from shotpick_training.methods.registry import find_method
from shotpick_training.runtime.hardware import torch_device
from shotpick_training.scoring.health import Health
from shotpick_training.scoring.metrics import Compare
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import Task, infer_task
from shotpick_training.settings import MIN_BUDGET, TrainSettings
from shotpick_training.summary import Summary


@dataclass(frozen=True)
class Trained:
    """What a training run has written and spent."""

    manifest: Manifest
    summary: Summary
    paid: Usage
    """What this run spent itself. The rest of the summary's calls came from the cache."""
    paid_usd: float | None = None
    path: Path | None = None

    @property
    def selector(self) -> Selector:
        return Selector.load(self.path or "")


def train(
    examples: ExampleSource,
    out: str | os.PathLike[str],
    *,
    llm: LLM | str | None,
    validation: ExampleSource = None,
    template: Template | str | None = None,
    settings: TrainSettings | None = None,
    progress: Progress = SILENT,
    metric: str | Compare | None = None,
    columns: Columns | None = None,
    experience: Experience | None = None,
) -> Trained:
    """Train a selector and write it as a bundle.

    Args:
        examples: Dicts, `Example`s, a pandas frame, a Hugging Face data set or a file's path.
            A file is never held in memory.
        out: The folder to write. A bundle that is there is replaced only on success.
        llm: A name such as `openai:MODEL`, or from `open_llm`.
            With None, training stops after the warm start.
        validation: Rows that are not in the pool. Default: some are held back.
        template: How examples are written out.
        settings: The budget, the method and the rest of the recipe.
        progress: Told about each stage.
        metric: A name, or `score(answer, example)` from 0 to 1. Default: inferred.
        columns: Which columns to read, where they do not have usual names.
        experience: What production has shown; see `retrain`.
    """
    expect("settings", settings, TrainSettings | None)
    expect("out", out, str | os.PathLike)
    settings = settings or TrainSettings()
    method = find_method(settings)
    check_destination(Path(out))
    if llm not in (None, "none") and settings.budget < MIN_BUDGET:
        raise TrainingError(
            f"--budget must be at least {MIN_BUDGET}; to spend none, use --llm none"
        )
    template = as_template(template)
    columns = columns_for(template, columns)
    examples = as_examples(examples, columns)
    validation = None if validation is None else list(as_examples(validation, columns))
    examples = list(examples) if isinstance(examples, Iterator) else examples
    sample, count = sample_rows(examples, settings, progress)
    experience = experience or Experience()
    split = experience.split(sample, validation, settings)
    check = InputCheck(fit_template(template, sample, hints_of(examples)))
    task = infer_task(
        [*sample, *experience.answered],
        settings.task,
        metric or settings.metric,
        tools=check.template.tools,
        database=settings.database,
        labels=check.template.labels,
    )
    pinned = choose_pinned(experience.own(split.pool), check.template, settings.pinned)
    for example in sample:
        check(example)
    for example in validation or ():  # It may be out of scope.
        InputCheck(replace(check.template, labels=()))(example)
        task.check(example)
    progress.note(f"Task: {task}" + ("" if settings.task else " (inferred; set it with --task)"))

    if teacher := llm_for(llm, check.template, settings.device):
        teacher.check_images(check.template.images)
        if check.template.tools:
            teacher.expect_tools()
        progress.note(f"LLM: {teacher}")

    device = torch_device(settings.device)
    # Training on CUDA needs only torch's GPU build; the ONNX graphs use the GPU if they can.
    onnx_device = resolve_device("cpu" if device.type == "cpu" else "auto")
    tokenizer = teacher.tokenizer if teacher else experience.tokenizer
    rows = TrainingRows(split, task.kind, check.template, TokenCounter(tokenizer), device)
    asked = len(rows.asks[rows.pool].unique())
    if not settings.max_shots and 2 < asked <= settings.shots:
        settings = replace(settings, max_shots=asked - 1)  # A tiny pool cannot fill the default.
    if settings.shots >= asked:
        raise TrainingError(
            f"--max-shots is {settings.shots}, but only {asked} different examples are left "
            "after holding some back; lower it, or add examples"
        )
    health = Health(must_be_readable=not isinstance(teacher, DryLLM))
    scorer = (
        Scorer(task, rows.template, _meter(teacher, task, settings), pinned, health)
        if teacher
        else None
    )
    torch.manual_seed(settings.seed)
    run = Run(rows, count, task.kind, scorer, settings, onnx_device, progress, experience)
    fitted = method.train(run)
    used, paid = (scorer.meter.used, scorer.meter.paid) if scorer else (Usage(), Usage())
    summary = Summary(
        llm=teacher.name if teacher else "none",
        llm_format="messages" if teacher and teacher.chat else "text",
        task=task.kind,
        metric=task.metric.name,
        seed=settings.seed,
        llm_calls=used.calls,
        llm_tokens=used.tokens,
        token_cost=settings.token_cost,
        settings=settings.to_repeat(),
        continues=experience.version if experience.taught else None,
        **vars(fitted.findings),
    )
    known = dict(
        zip(rows.asks.tolist(), fitted.training_pool.vectors.inputs.cpu().numpy(), strict=True)
    )
    model = Model(
        rows.template,
        fitted.encoder,
        llm_tokenizer=tokenizer,
        known=lambda e: known.get(e.question_hash),
    )
    if policy := fitted.policy:
        files = export_policy(policy)
        summary = replace(
            summary, export_agreement=check_export(policy, files, fitted.training_pool)
        )
        model = replace(model, policy=policy.spec, policy_files=files)
    if rows.template.is_agent and not rows.template.images and fitted.encoder.spec.kind != "matrix":
        progress.note("Learning which action follows each step")
        steps = [rows.examples[row] for row in rows.pool.tolist()]
        vectors = np.array([known[example.question_hash] for example in steps])
        predictor = learn_actions(steps, vectors)
        model = replace(
            model, policy_files={**model.policy_files, actions.FILE: predictor.stored()}
        )
    manifest = write_bundle(
        Path(out),
        model,
        sample if count == len(sample) else examples,
        max_shots=settings.shots,
        training=asdict(summary),
        origin=origin_of(examples),
        index=settings.index,
        device=onnx_device,
        progress=progress,
        pinned=[example.id for example in pinned],
        unseen=[*split.practice, *split.validation],
    )
    return Trained(manifest, summary, paid, paid.usd(teacher.price) if teacher else None, Path(out))


def _meter(llm: LLM, task: Task, settings: TrainSettings) -> Meter:
    meter = Meter(llm, ReplyCache(settings.cache_dir), task.metric.name)
    meter.charge_probes()
    return meter.within(settings.budget, settings.budget_tokens, usd=settings.budget_usd)
