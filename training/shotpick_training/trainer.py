"""`train`: from examples to a bundle."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from shotpick import Example, Template
from shotpick.bundle import Manifest, Model, check_destination, write_bundle
from shotpick.device import resolve_device
from shotpick.progress import SILENT, Progress
from shotpick.reading import origin_of
from shotpick.template import InputCheck
from shotpick.tokens import TokenCounter
from shotpick_training.corpus import Rows
from shotpick_training.default_method import train_default
from shotpick_training.errors import TrainingError
from shotpick_training.export import check_export, export_policy
from shotpick_training.hardware import torch_device
from shotpick_training.judge import Judge
from shotpick_training.llm import LLM
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter, Usage
from shotpick_training.papers.lsd_training import train_lsd
from shotpick_training.papers.vit_training import train_vit
from shotpick_training.settings import MIN_BUDGET, Settings
from shotpick_training.split import sample_rows, split_rows
from shotpick_training.summary import Summary
from shotpick_training.task import Task, infer_task


@dataclass(frozen=True)
class Trained:
    manifest: Manifest
    summary: Summary
    paid: Usage
    """What this run spent itself. The rest of the summary's calls came from the cache."""


def train(
    examples: Iterable[Example],
    out: str | os.PathLike[str],
    *,
    llm: LLM | None,
    validation: Sequence[Example] | None = None,
    template: Template | None = None,
    settings: Settings | None = None,
    progress: Progress = SILENT,
) -> Trained:
    """Train a selector and write it to `out`. Without an `llm`, stop after the warm start.

    A large pool is read twice and never held in memory, so give an `ExampleFile` for one.
    """
    settings = settings or Settings()
    check_destination(Path(out))
    if llm and settings.budget < MIN_BUDGET:
        raise TrainingError(
            f"--budget must be at least {MIN_BUDGET}; to spend none, use --llm none"
        )
    examples = list(examples) if isinstance(examples, Iterator) else examples
    sample, count = sample_rows(examples, settings, progress)
    split = split_rows(sample, validation, settings)
    check = InputCheck(template or Template())
    task = infer_task(sample, settings.task, settings.metric)
    for example in [*sample, *(validation or ())]:
        check(example)
        task.check(example)
    progress.note(f"Task: {task}" + ("" if settings.task else " (inferred; set it with --task)"))

    _check_llm(llm, check.template, settings)
    if llm:
        progress.note(f"LLM: {llm}")

    device = torch_device(settings.device)
    # Training on CUDA needs only torch's GPU build; the ONNX graphs use the GPU if they can.
    onnx_device = resolve_device("cpu" if device.type == "cpu" else "auto")
    tokenizer = llm.tokenizer if llm else None
    rows = Rows(split, task.kind, check.template, TokenCounter(tokenizer), device)
    if settings.max_shots >= (asked := len(rows.asks[rows.pool].unique())):
        raise TrainingError(
            f"--max-shots is {settings.max_shots}, but only {asked} different examples are left "
            "after holding some back; lower it, or add examples"
        )
    judge = Judge(task, rows.template, _meter(llm, task, settings)) if llm else None
    torch.manual_seed(settings.seed)
    if judge and settings.method == "autoselect-vit":
        fitted = train_vit(rows, count, judge, settings, progress)
    elif judge and settings.method == "lsd":
        fitted = train_lsd(rows, judge, settings, onnx_device, progress)
    else:
        fitted = train_default(rows, task.kind, judge, settings, onnx_device, progress)

    used, paid = (judge.meter.used, judge.meter.paid) if judge else (Usage(), Usage())
    summary = Summary(
        llm=llm.name if llm else "none",
        llm_format="messages" if llm and llm.chat else "text",
        task=task.kind,
        metric=task.metric.name,
        seed=settings.seed,
        llm_calls=used.calls,
        llm_tokens=used.tokens,
        **{"winner": settings.method, **fitted.findings},
    )
    known = dict(zip(rows.asks.tolist(), fitted.arena.vectors.inputs.cpu().numpy(), strict=True))
    model = Model(rows.template, fitted.encoder, llm_tokenizer=tokenizer, known=known)
    if policy := fitted.policy:
        files = export_policy(policy)
        summary = replace(summary, export_agreement=check_export(policy, files, fitted.arena))
        model = replace(model, policy=policy.spec, policy_files=files)
    manifest = write_bundle(
        Path(out),
        model,
        sample if count == len(sample) else examples,
        max_shots=settings.max_shots,
        training=asdict(summary),
        origin=origin_of(examples),
        index=settings.index,
        device=onnx_device,
        progress=progress,
    )
    return Trained(manifest, summary, paid)


def _check_llm(llm: LLM | None, template: Template, settings: Settings) -> None:
    if llm:
        llm.check_images(template.images)
    elif settings.method != "autoselect":
        raise TrainingError(f"--method {settings.method} learns only from an LLM; give --llm")


def _meter(llm: LLM, task: Task, settings: Settings) -> Meter:
    meter = Meter(llm, ReplyCache(settings.cache_dir), task.metric.name)
    meter.max_calls = settings.budget
    meter.max_tokens = math.inf if settings.budget_tokens is None else settings.budget_tokens
    meter.charge_probes()
    return meter
