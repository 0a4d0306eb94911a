"""Setting LSD up, and training it by the shared recipe or by the paper's."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from shotpick.progress import Progress
from shotpick_training.data.rows import Embedded, TrainingRows
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.encoders.preparing import Vectors
from shotpick_training.errors import BudgetError, TrainingError
from shotpick_training.feedback.validated import Fitted
from shotpick_training.methods.base import Run, TrainingMethod
from shotpick_training.methods.lsd.learning import Agent, LsdTraining, QValues
from shotpick_training.methods.lsd.policy import LsdPolicy, NearestLsdPolicy
from shotpick_training.methods.network import EPISODES_AT_ONCE, stock_vectors
from shotpick_training.policies.base import TorchPolicy
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.settings import TrainSettings
from shotpick_training.summary import MethodSummary


def train_lsd(run: Run) -> Fitted:
    scorer, (files, vectors) = run.required_scorer(), stock_vectors(run, run.settings.encoder)
    policy, pool = untrained(run.rows, vectors, run.settings)
    if run.settings.recipe == "paper":
        found = _as_in_the_paper(policy, pool, scorer, run.settings, run.progress)
        return Fitted(files, pool, policy.eval(), found)
    return LsdTraining(policy, pool, Vectors(files, vectors, files, vectors), run).fit()


def untrained(
    rows: TrainingRows, vectors: Embedded, settings: TrainSettings
) -> tuple[LsdPolicy, TrainingPool]:
    """Build the policy at its start, and the pool under its keys."""
    policy: LsdPolicy
    if settings.start == "nearest" or (settings.start is None and settings.recipe == "shared"):
        policy = NearestLsdPolicy(
            vectors.inputs[rows.pool], vectors.outputs[rows.pool], settings.shots
        )
        # An LLM heeds the last example most. That place is for a learned pick, unless real calls
        # alone must teach it: those are too few to move it far from kNN.
        if settings.recipe == "paper":
            policy.spec = replace(policy.spec, order="reversed")
    else:
        policy = LsdPolicy(vectors.inputs.shape[1], settings.shots)
    policy.to(rows.device)
    return policy, TrainingPool(rows, vectors, TorchPolicy(policy), settings.shots)


def _as_in_the_paper(
    policy: LsdPolicy,
    pool: TrainingPool,
    scorer: Scorer,
    settings: TrainSettings,
    progress: Progress,
) -> MethodSummary:
    """Train in place, on real rewards alone."""

    def reward(queries: Tensor, shown: Tensor) -> Tensor:
        rewards = [outcome.reward for outcome in scorer(pool.trials(queries, shown))]
        return torch.tensor(rewards, device=queries.device)

    affordable = max(1, (settings.budget - scorer.meter.used.calls) // pool.shots)
    episodes = affordable if settings.episodes is None else settings.episodes
    agent = Agent(QValues(policy, pool, 1.0), episodes * (pool.shots - 1), settings.seed)
    stream, done = _shuffled(len(pool.rows.examples)), 0
    with progress.stage("Episodes", episodes) as advance, suppress(BudgetError):
        while count := min(EPISODES_AT_ONCE, episodes - done):
            agent.episode(torch.tensor([*islice(stream, count)], device=pool.rows.device), reward)
            done += count
            advance(count)
    if episodes and not done:
        raise BudgetError("the budget does not cover the first episodes; raise it")
    return MethodSummary(settings.method, episodes=done)


def _shuffled(count: int) -> Iterator[int]:
    while True:
        yield from torch.randperm(count).tolist()


def _check(settings: TrainSettings) -> None:
    if settings.shots < 2:
        raise TrainingError("LSD's first pick is the nearest neighbour; use --max-shots 2 or more")


METHOD = TrainingMethod(train_lsd, frozenset({"--episodes", "--start", "--recipe"}), _check)
