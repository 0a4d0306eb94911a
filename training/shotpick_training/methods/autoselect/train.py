"""Training the default policy: the warm start, feedback, and their validation against kNN."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import safetensors.torch
import torch

from shotpick.bundle import Bundle, read_manifest
from shotpick.progress import Progress
from shotpick.runtime.device import Device
from shotpick.selecting.policy import KnnPolicy
from shotpick_training.data.rows import Rows
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.errors import TrainingError
from shotpick_training.export import WEIGHTS
from shotpick_training.methods.autoselect.composing.learning import MixtureFeedback
from shotpick_training.methods.autoselect.composing.warm_start import warm_drill
from shotpick_training.methods.autoselect.feedback.recipe import Feedback, Learned
from shotpick_training.methods.autoselect.logged import LoggedRewards
from shotpick_training.methods.autoselect.preparation import Vectors, prepare, prepare_vectors
from shotpick_training.methods.base import Fitted, Logged, TrainingMethod
from shotpick_training.methods.module import PolicyModule, TorchPolicy
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.validation import compare
from shotpick_training.settings import TrainSettings
from shotpick_training.summary import Findings

_CANDIDATES = 3  # kNN, the warm start and the feedback policy.


class _Start(NamedTuple):
    """A policy after its warm start."""

    prepared: Vectors
    training_pool: TrainingPool
    warm: PolicyModule
    learn: Callable[[Scorer | LoggedRewards], Learned]


def _composes(rows: Rows, kind: str, settings: TrainSettings) -> bool:
    """Whole labels and numbers have no parts to compose, and images no words."""
    if settings.init_from:
        return bool(read_manifest(settings.init_from).policy.targets)
    if settings.picks == "compose" and rows.template.images:
        raise TrainingError("--picks compose reads the query's words, and the examples have images")
    suits = kind == "text" and not rows.template.images
    return settings.picks == "compose" or (settings.picks == "auto" and suits)


def _aiming(
    rows: Rows, kind: str, settings: TrainSettings, device: Device, progress: Progress
) -> _Start:
    prepared = prepare(rows, kind, settings, device, progress)
    torch.manual_seed(settings.seed)  # The same from here on, resumed or not.
    warm = prepared.policy
    pool = TrainingPool(rows, prepared.vectors, TorchPolicy(warm), settings.max_shots)

    def learn(source: Scorer | LoggedRewards) -> Learned:
        if isinstance(source, LoggedRewards):
            return Feedback(pool, None, settings, progress).learn_from_log(warm, source)
        return Feedback(pool, source, settings, progress).learn(warm)

    return _Start(prepared, pool, warm, learn)


def _composing(
    rows: Rows, kind: str, settings: TrainSettings, device: Device, progress: Progress
) -> _Start:
    prepared = prepare_vectors(rows, kind, settings, device, progress)
    torch.manual_seed(settings.seed)
    drill = warm_drill(
        rows, prepared.vectors, settings, progress, tuned=prepared.encoder.spec.tuned
    )
    warm, feedback = drill.policy, MixtureFeedback(drill, len(rows.practice), settings, progress)
    if settings.init_from:
        warm.mixture.inherit(safetensors.torch.load(Bundle(settings.init_from).read(WEIGHTS)))
    else:
        warm.mixture = feedback.simulate(warm.mixture, "Mixing for a usual LLM")

    def learn(source: Scorer | LoggedRewards) -> Learned:
        policy = copy.deepcopy(warm)
        if isinstance(source, LoggedRewards):
            policy.mixture, how, correlation = feedback.learn_from_log(warm.mixture, source)
        else:
            policy.mixture, how, correlation = feedback.learn(warm.mixture, source)
        return Learned(policy, how, correlation)

    return _Start(prepared, drill.pool, warm, learn)


def train_default(
    rows: Rows,
    kind: str,
    scorer: Scorer | None,
    settings: TrainSettings,
    device: Device,
    progress: Progress,
    logged: Sequence[Logged] = (),
) -> Fitted:
    begin = _composing if _composes(rows, kind, settings) else _aiming
    prepared, training_pool, warm, learn = begin(rows, kind, settings, device, progress)
    if scorer is None and (log := LoggedRewards.of(logged, rows, settings.max_shots)):
        learned = learn(log)
        findings = Findings(
            "feedback" if learned.how else "warm start",
            feedback=learned.how or None,
            reward_model_correlation=round(learned.correlation, 3),
        )
        return Fitted(prepared.encoder, training_pool, learned.policy, findings)
    if scorer is None:
        return Fitted(prepared.encoder, training_pool, warm, Findings("warm start"))

    queries = rows.validation[: int(settings.validation_share * settings.budget) // _CANDIDATES]
    with progress.stage("LLM calls", settings.budget) as advance:
        meter = scorer.meter.within(advance=advance)
        # What validation cannot use, for want of rows, goes to feedback.
        for_feedback = meter.share(
            1 - settings.validation_share, settings.budget - _CANDIDATES * len(queries)
        )
        learned = learn(replace(scorer, meter=for_feedback))

        knn = KnnPolicy(prepared.stock_vectors.inputs.shape[1])
        stock = TrainingPool(rows, prepared.stock_vectors, knn, training_pool.shots)
        policies = {"warm start": warm, "feedback": learned.policy}
        trials = {"knn": stock.trials(queries, stock.select(knn, queries))} | {
            name: training_pool.trials(queries, training_pool.select(TorchPolicy(policy), queries))
            for name, policy in policies.items()
        }
        verdict = compare(replace(scorer, meter=meter), trials, prefer_short=settings.prefer_short)

    findings = Findings(
        verdict.winner,
        verdict.rows,
        verdict.standings,
        learned.how,
        round(learned.correlation, 3),
        against_knn=verdict.against_knn,
    )
    if verdict.winner == "knn":
        return Fitted(prepared.stock, stock, None, findings)
    return Fitted(prepared.encoder, training_pool, policies[verdict.winner], findings)


METHOD = TrainingMethod(
    lambda run: train_default(
        run.rows, run.kind, run.scorer, run.settings, run.device, run.progress, run.logged
    ),
    frozenset({"--init-from", "--tune-encoder", "--encoder fast", "--picks", "--precision int8"}),
)
