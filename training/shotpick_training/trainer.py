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
from shotpick.policy import KnnPolicy
from shotpick.progress import SILENT, Progress
from shotpick.reading import origin_of
from shotpick.template import InputCheck
from shotpick.tokens import TokenCounter
from shotpick_training.arena import Arena, TorchPolicy
from shotpick_training.corpus import Rows
from shotpick_training.errors import TrainingError
from shotpick_training.export import check_export, export_policy
from shotpick_training.feedback.recipe import Feedback, Learned
from shotpick_training.gate import Verdict, run_gate
from shotpick_training.hardware import torch_device
from shotpick_training.judge import Judge
from shotpick_training.llm import LLM
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter, Usage
from shotpick_training.preparation import Prepared, prepare
from shotpick_training.settings import MIN_BUDGET, Settings
from shotpick_training.split import sample_rows, split_rows
from shotpick_training.summary import Summary
from shotpick_training.task import infer_task

_CANDIDATES = 3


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
    meter = Meter(llm, ReplyCache(settings.cache_dir), task.metric.name) if llm else None
    torch.manual_seed(settings.seed)
    prepared = prepare(rows, task.kind, settings, onnx_device, progress)
    torch.manual_seed(settings.seed)  # The same from here on, resumed or not.

    policy = prepared.policy
    arena = Arena(rows, prepared.vectors, TorchPolicy(policy), settings.max_shots)
    summary = Summary(
        winner="warm start",
        llm=llm.name if llm else "none",
        llm_format="messages" if llm and llm.chat else "text",
        task=task.kind,
        metric=task.metric.name,
        seed=settings.seed,
    )
    if meter:
        judge = Judge(task, rows.template, meter)
        learned, verdict = _consult_llm(judge, arena, prepared, settings, progress)
        policy = learned.policy if verdict.winner == "feedback" else policy
        summary = replace(
            summary,
            winner=verdict.winner,
            llm_calls=meter.used.calls,
            llm_tokens=meter.used.tokens,
            validation_rows=verdict.rows,
            validation=verdict.standings,
            feedback=learned.how,
            reward_model_correlation=round(learned.correlation, 3),
        )

    model = Model(rows.template, prepared.stock, llm_tokenizer=tokenizer)
    if summary.winner != "knn":
        files = export_policy(policy)
        summary = replace(summary, export_agreement=check_export(policy, files, arena))
        model = replace(model, encoder=prepared.encoder, policy=policy.spec, policy_files=files)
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
    return Trained(manifest, summary, meter.paid if meter else Usage())


def _consult_llm(
    judge: Judge, arena: Arena, prepared: Prepared, settings: Settings, progress: Progress
) -> tuple[Learned, Verdict]:
    """Spend the budget: first on feedback, and what was set aside on the gate."""
    meter, rows = judge.meter, arena.rows
    queries = rows.gate[: int(settings.gate_share * settings.budget) // _CANDIDATES]
    tokens = math.inf if settings.budget_tokens is None else settings.budget_tokens
    meter.charge_probes()
    with progress.stage("LLM calls", settings.budget) as meter.advance:
        # What the gate cannot use, for want of rows, goes to feedback.
        meter.max_calls = settings.budget - _CANDIDATES * len(queries)
        meter.max_tokens = (1 - settings.gate_share) * tokens
        learned = Feedback(arena, judge, settings, progress).learn(prepared.policy)

        meter.max_calls, meter.max_tokens = settings.budget, tokens
        knn = KnnPolicy(prepared.stock_vectors.inputs.shape[1])
        sequences = {
            "knn": Arena(rows, prepared.stock_vectors, knn, arena.shots).select(knn, queries),
            "warm start": arena.select(TorchPolicy(prepared.policy), queries),
            "feedback": arena.select(TorchPolicy(learned.policy), queries),
        }
        trials = {name: arena.trials(queries, found) for name, found in sequences.items()}
        return learned, run_gate(judge, trials)
