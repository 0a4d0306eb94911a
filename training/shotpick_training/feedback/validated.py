"""Running the recipe, and letting the real LLM choose between its result, the start and kNN."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from shotpick.encoders import EncoderFiles
from shotpick.progress import Progress
from shotpick.selecting.policy import KnnPolicy, Policy
from shotpick_training.data.experience import Logged
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.encoders.preparing import Vectors
from shotpick_training.feedback.logged import LoggedRewards
from shotpick_training.feedback.protocol import Trainable
from shotpick_training.feedback.recipe import Recipe
from shotpick_training.policies.base import PolicyModule, TorchPolicy
from shotpick_training.scoring.scorer import Scorer, Trial
from shotpick_training.scoring.validation import compare
from shotpick_training.settings import TrainSettings
from shotpick_training.summary import MethodSummary

_CANDIDATES = 3  # kNN, the warm start and the feedback policy.
Candidates = Mapping[str, tuple[TrainingPool, Policy]]


@dataclass(frozen=True)
class Fitted:
    """What training hands to the export."""

    encoder: EncoderFiles
    training_pool: TrainingPool
    """The rows as that encoder sees them."""
    policy: PolicyModule | None
    """None for nearest neighbours."""
    findings: MethodSummary
    candidates: Candidates = field(default_factory=dict)
    """All that validation compared."""


def learn_and_validate(
    method: Trainable[Any],
    vectors: Vectors,
    scorer: Scorer | None,
    settings: TrainSettings,
    progress: Progress,
    logged: Sequence[Logged] = (),
) -> Fitted:
    """Train from the LLM; without one, from `logged` rewards; and without those, not at all."""
    pool, warm, recipe = (
        method.pool,
        method.policy(method.start),
        Recipe(method, settings, progress),
    )
    rows = pool.rows
    if scorer is None:
        if not (log := LoggedRewards.of(logged, rows, settings.shots)):
            return Fitted(vectors.encoder, pool, warm, MethodSummary("warm start"))
        learned = recipe.from_log(log)
        found = MethodSummary(
            "feedback" if learned.how else "warm start",
            feedback=learned.how,
            reward_model_correlation=round(learned.correlation, 3),
        )
        return Fitted(vectors.encoder, pool, learned.policy, found)

    queries = rows.validation[: settings.budget]
    with progress.stage("Calling the LLM", settings.budget) as advance:
        meter = scorer.meter.within(advance=advance)
        # What validation cannot use, for want of rows, goes to feedback.
        kept = min(int(settings.validation_share * settings.budget), _CANDIDATES * len(queries))
        for_feedback = meter.share(1 - settings.validation_share, settings.budget - kept)
        learned = recipe.from_llm(replace(scorer, meter=for_feedback))
        knn = KnnPolicy(vectors.stock_vectors.inputs.shape[1])
        stock = TrainingPool(rows, vectors.stock_vectors, knn, pool.shots)
        policies = {method.start_name: warm, "feedback": learned.policy}
        pickers: dict[str, tuple[TrainingPool, Policy]] = {"knn": (stock, knn)}
        pickers |= {n: (pool, TorchPolicy(p)) for n, p in policies.items()}
        verdict = compare(
            replace(scorer, meter=meter),
            trials_of(pickers, queries),
            expected=learned.expected,
            prefer_short=settings.prefer_short,
            chosen=None if settings.gate else "feedback",
        )
    found = MethodSummary(
        verdict.winner,
        verdict.rows,
        verdict.standings,
        learned.how,
        round(learned.correlation, 3),
        against_knn=verdict.against_knn,
    )
    if verdict.winner == "knn":
        return Fitted(vectors.stock, stock, None, found, pickers)
    return Fitted(vectors.encoder, pool, policies[verdict.winner], found, pickers)


def trials_of(candidates: Candidates, queries: Tensor) -> dict[str, list[Trial]]:
    """Let each candidate pick for these rows."""
    return {
        name: pool.trials(queries, pool.select(policy, queries))
        for name, (pool, policy) in candidates.items()
    }
