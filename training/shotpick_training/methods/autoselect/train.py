"""Training the default policy: the warm start, feedback, and their validation against kNN."""

from dataclasses import replace

import torch

from shotpick.progress import Progress
from shotpick.runtime.device import Device
from shotpick.selecting.policy import KnnPolicy
from shotpick_training.data.rows import Rows
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.methods.autoselect.feedback.recipe import Feedback
from shotpick_training.methods.autoselect.preparation import prepare
from shotpick_training.methods.base import Fitted, TrainingMethod
from shotpick_training.methods.module import TorchPolicy
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.validation import compare
from shotpick_training.settings import TrainSettings
from shotpick_training.summary import Findings

_CANDIDATES = 3  # kNN, the warm start and the feedback policy.


def train_default(
    rows: Rows,
    kind: str,
    scorer: Scorer | None,
    settings: TrainSettings,
    device: Device,
    progress: Progress,
) -> Fitted:
    prepared = prepare(rows, kind, settings, device, progress)
    torch.manual_seed(settings.seed)  # The same from here on, resumed or not.
    warm = prepared.policy
    training_pool = TrainingPool(rows, prepared.vectors, TorchPolicy(warm), settings.max_shots)
    if scorer is None:
        return Fitted(prepared.encoder, training_pool, warm, Findings("warm start"))

    queries = rows.validation[: int(settings.validation_share * settings.budget) // _CANDIDATES]
    with progress.stage("LLM calls", settings.budget) as advance:
        meter = scorer.meter.within(advance=advance)
        # What validation cannot use, for want of rows, goes to feedback.
        for_feedback = meter.within(
            calls=settings.budget - _CANDIDATES * len(queries),
            tokens=(1 - settings.validation_share) * meter.max_tokens,
        )
        feedback = Feedback(training_pool, replace(scorer, meter=for_feedback), settings, progress)
        learned = feedback.learn(warm)

        knn = KnnPolicy(prepared.stock_vectors.inputs.shape[1])
        stock = TrainingPool(rows, prepared.stock_vectors, knn, training_pool.shots)
        policies = {"warm start": warm, "feedback": learned.policy}
        trials = {"knn": stock.trials(queries, stock.select(knn, queries))} | {
            name: training_pool.trials(queries, training_pool.select(TorchPolicy(policy), queries))
            for name, policy in policies.items()
        }
        verdict = compare(replace(scorer, meter=meter), trials)

    findings = Findings(
        verdict.winner, verdict.rows, verdict.standings, learned.how, round(learned.correlation, 3)
    )
    if verdict.winner == "knn":
        return Fitted(prepared.stock, stock, None, findings)
    return Fitted(prepared.encoder, training_pool, policies[verdict.winner], findings)


METHOD = TrainingMethod(
    lambda run: train_default(
        run.rows, run.kind, run.scorer, run.settings, run.device, run.progress
    ),
    frozenset({"--init-from", "--tune-encoder", "--encoder fast"}),
)
