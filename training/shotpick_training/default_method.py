"""Training the default policy: the warm start, feedback, and the gate between them and kNN."""

import torch

from shotpick.device import Device
from shotpick.policy import KnnPolicy
from shotpick.progress import Progress
from shotpick_training.arena import Arena
from shotpick_training.corpus import Rows
from shotpick_training.feedback.recipe import Feedback
from shotpick_training.fitted import Fitted
from shotpick_training.gate import run_gate
from shotpick_training.judge import Judge
from shotpick_training.module import TorchPolicy
from shotpick_training.preparation import prepare
from shotpick_training.settings import Settings

_CANDIDATES = 3


def train_default(
    rows: Rows,
    kind: str,
    judge: Judge | None,
    settings: Settings,
    device: Device,
    progress: Progress,
) -> Fitted:
    prepared = prepare(rows, kind, settings, device, progress)
    torch.manual_seed(settings.seed)  # The same from here on, resumed or not.
    warm = prepared.policy
    arena = Arena(rows, prepared.vectors, TorchPolicy(warm), settings.max_shots)
    if judge is None:
        return Fitted(prepared.encoder, arena, warm, {"winner": "warm start"})

    meter = judge.meter
    queries = rows.gate[: int(settings.gate_share * settings.budget) // _CANDIDATES]
    tokens = meter.max_tokens
    with progress.stage("LLM calls", settings.budget) as meter.advance:
        # What the gate cannot use, for want of rows, goes to feedback.
        meter.max_calls = settings.budget - _CANDIDATES * len(queries)
        meter.max_tokens = (1 - settings.gate_share) * tokens
        learned = Feedback(arena, judge, settings, progress).learn(warm)

        meter.max_calls, meter.max_tokens = settings.budget, tokens
        knn = KnnPolicy(prepared.stock_vectors.inputs.shape[1])
        stock = Arena(rows, prepared.stock_vectors, knn, arena.shots)
        policies = {"warm start": warm, "feedback": learned.policy}
        trials = {"knn": stock.trials(queries, stock.select(knn, queries))} | {
            name: arena.trials(queries, arena.select(TorchPolicy(policy), queries))
            for name, policy in policies.items()
        }
        verdict = run_gate(judge, trials)
    findings = {
        "winner": verdict.winner,
        "validation_rows": verdict.rows,
        "validation": verdict.standings,
        "feedback": learned.how,
        "reward_model_correlation": round(learned.correlation, 3),
    }
    if verdict.winner == "knn":
        return Fitted(prepared.stock, stock, None, findings)
    return Fitted(prepared.encoder, arena, policies[verdict.winner], findings)
