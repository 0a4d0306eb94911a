"""Setting the ViT up, and training it by the shared recipe or by the paper's."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from shotpick.encoders import DEFAULT_ENCODER, EncoderFiles, MatrixEncoder
from shotpick.progress import Progress
from shotpick_training.data.rows import TrainingRows, embed
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.encoders.in_torch import token_embeddings
from shotpick_training.encoders.preparing import Vectors
from shotpick_training.errors import BudgetError, TrainingError
from shotpick_training.feedback.validated import Fitted
from shotpick_training.methods.base import Run, TrainingMethod
from shotpick_training.methods.network import stock_vectors
from shotpick_training.methods.vit.learning import VitLearner, VitTraining
from shotpick_training.methods.vit.policy import NORM, PATCH, PULL, VitPolicy
from shotpick_training.policies.base import TorchPolicy
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.settings import TrainSettings
from shotpick_training.summary import MethodSummary

EMBEDDINGS = "openai-community/gpt2"
_MAX_KEY_BYTES = 512 << 20
_EPISODES, _AGGREGATE, _EOS_NOISE = 400, 5, 0.01  # Appendix B


def _encoder(rows: TrainingRows, pool_size: int, settings: TrainSettings) -> EncoderFiles:
    """Fetch the token embeddings, and refuse what the ViT cannot take."""
    name = EMBEDDINGS if settings.encoder == DEFAULT_ENCODER else settings.encoder
    length = settings.pad_length
    if rows.template.images:
        raise TrainingError("autoselect-vit reads tokens; for images, use lsd or the default")
    if length < PATCH or length % PATCH:
        raise TrainingError(f"--pad-length is {length}; use a multiple of {PATCH}")
    files = token_embeddings(name, length)
    width = MatrixEncoder(files).table.shape[1]
    if width % PATCH:
        raise TrainingError(f"{name} has {width} dimensions, which is no multiple of {PATCH}")
    count, each = max(pool_size, len(rows.examples) - rows.size), 4 * length * width
    if count * each > _MAX_KEY_BYTES:
        raise TrainingError(
            f"{count:,} examples as matrices of {length} x {width} would need "
            f"{count * each / 2**30:.2f} GiB of memory, and the limit is "
            f"{_MAX_KEY_BYTES / 2**30:.2f} GiB; use at most {_MAX_KEY_BYTES // each:,} in the pool "
            "and in --validation, a shorter --pad-length, or the default method"
        )
    return files


def train_vit(run: Run) -> Fitted:
    scorer, files = run.required_scorer(), _encoder(run.rows, run.pool_size, run.settings)
    policy, pool = untrained(run.rows, files, run.settings, run.progress)
    if run.settings.recipe == "paper":
        found = _as_in_the_paper(policy, pool, scorer, run.settings, run.progress)
        return Fitted(files, pool, policy.eval(), found)
    vectors = Vectors(*stock_vectors(run, DEFAULT_ENCODER), files, pool.vectors)
    return VitTraining(policy, pool, vectors, run).fit()


def untrained(
    rows: TrainingRows, files: EncoderFiles, settings: TrainSettings, progress: Progress
) -> tuple[VitPolicy, TrainingPool]:
    """Build the policy at its start, and the pool under its keys."""
    encoder, pull = MatrixEncoder(files), PULL if settings.start == "nearest" else 0.0
    policy = VitPolicy(files.spec.max_tokens, encoder.table.shape[1], settings.shots, pull)
    policy.to(rows.device)
    pool = TrainingPool(rows, embed(rows, encoder, progress), TorchPolicy(policy), settings.shots)
    noise = _EOS_NOISE * NORM / _raw_norm(rows, encoder)
    policy.eos.copy_(pool.keys.mean(0) + noise * torch.randn_like(policy.eos))
    return policy, pool


def _raw_norm(rows: TrainingRows, encoder: MatrixEncoder) -> float:
    """Measure a typical matrix's norm before it is scaled. EOS's noise is scaled with it."""
    texts = map(rows.template.demonstration, rows.examples[: rows.size])
    squares = [(encoder.table[encoder.tokenize(t)[0]].astype(float) ** 2).sum() for t in texts]
    return math.sqrt(sum(squares) / len(squares))


def _as_in_the_paper(
    policy: VitPolicy,
    pool: TrainingPool,
    scorer: Scorer,
    settings: TrainSettings,
    progress: Progress,
) -> MethodSummary:
    """Train in place, on real rewards alone."""

    def reward(queries: Tensor, sequences: Tensor) -> Tensor:
        outcomes = scorer(pool.trials(queries, sequences))
        values = [o.reward if scorer.task.metric.lower_is_better else o.score for o in outcomes]
        return torch.tensor(values, device=queries.device)

    unseen = torch.cat([pool.rows.practice, pool.rows.validation])
    together = _AGGREGATE if settings.reward == "aggregate" else 1
    affordable = min(_EPISODES, max(1, settings.budget // (together * settings.rollouts)))
    episodes = affordable if settings.episodes is None else settings.episodes
    learner, done = VitLearner(policy, pool, settings), 0
    with progress.stage("Episodes", episodes) as advance, suppress(BudgetError):
        while done < episodes:
            learner.anneal(max(done / episodes, scorer.meter.used.calls / settings.budget))
            learner.episode(unseen[torch.randperm(len(unseen))[:together]][None], reward)
            done += 1
            advance(1)
    if episodes and not done:
        raise BudgetError("the budget does not cover one episode; raise it")
    quarters = torch.tensor(learner.losses).chunk(4) if done else ()
    loss = [round(part.mean().item(), 3) for part in quarters]
    return MethodSummary(settings.method, episodes=done, loss=loss)


METHOD = TrainingMethod(
    train_vit, frozenset({"--episodes", "--pad-length", "--start", "--reward", "--recipe"})
)
