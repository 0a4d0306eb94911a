"""Training the ViT by AutoSelect's Algorithms 1 and 2, with the settings of Appendix B."""

import math
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from shotpick.encoders import DEFAULT_ENCODER, EncoderFiles, MatrixEncoder
from shotpick.progress import Progress
from shotpick_training.data.rows import TrainingRows, embed
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.encoders.in_torch import token_embeddings
from shotpick_training.errors import BudgetError, TrainingError
from shotpick_training.feedback.algorithm1 import Algorithm1
from shotpick_training.feedback.losses import eq11
from shotpick_training.feedback.trajectories import Collection, Reward, Shortlists, collect
from shotpick_training.feedback.validated import Fitted
from shotpick_training.methods.base import TrainingMethod
from shotpick_training.methods.vit.policy import (
    CANDIDATES,
    FINAL_GAMMA,
    NORM,
    PATCH,
    PULL,
    VitPolicy,
)
from shotpick_training.policy import TorchPolicy
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.settings import TrainSettings
from shotpick_training.summary import MethodSummary

EMBEDDINGS = "openai-community/gpt2"
_MAX_KEY_BYTES = 512 << 20

_EPISODES, _AGGREGATE = 400, 5
_BETA, _LEARNING_RATE, _BUFFER = 0.01, 1e-5, 50
_FIRST_GAMMA, _EOS_NOISE = 0.1, 0.01
_NEVER = -1e9


def _encoder(rows: TrainingRows, pool_size: int, settings: TrainSettings) -> EncoderFiles:
    """Refuses what the ViT cannot take."""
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


def train_vit(
    rows: TrainingRows, pool_size: int, scorer: Scorer, settings: TrainSettings, progress: Progress
) -> Fitted:
    encoder = MatrixEncoder(files := _encoder(rows, pool_size, settings))
    pull = PULL if settings.start == "nearest" else 0.0
    policy = VitPolicy(files.spec.max_tokens, encoder.table.shape[1], settings.shots, pull)
    policy.to(rows.device)
    training_pool = TrainingPool(
        rows, embed(rows, encoder, progress), TorchPolicy(policy), settings.shots
    )
    noise = _EOS_NOISE * NORM / _raw_norm(rows, encoder)
    policy.eos.copy_(training_pool.keys.mean(0) + noise * torch.randn_like(policy.eos))

    def reward(aggregates: Tensor, sequences: Tensor) -> Tensor:
        """B.2.3: the metric, averaged over the aggregated queries. With one, that is Eq. 5."""
        repeated = sequences.repeat_interleave(aggregates.shape[1], 0)
        outcomes = scorer(training_pool.trials(aggregates.flatten(), repeated))
        values = [o.reward if scorer.task.metric.lower_is_better else o.score for o in outcomes]
        return torch.tensor(values, device=rows.device).view(aggregates.shape).mean(1)

    validation = torch.cat([rows.practice, rows.validation])
    together = _AGGREGATE if settings.reward == "aggregate" else 1
    episodes = settings.episodes or min(
        _EPISODES, max(1, settings.budget // (together * settings.rollouts))
    )
    learner, done = VitLearner(policy, training_pool, settings), 0
    with progress.stage("Episodes", episodes) as advance, suppress(BudgetError):
        while done < episodes:
            progressed = max(done / episodes, scorer.meter.used.calls / settings.budget)
            learner.gamma = _FIRST_GAMMA + (FINAL_GAMMA - _FIRST_GAMMA) * min(1, 2 * progressed)
            learner.episode(validation[torch.randperm(len(validation))[:together]][None], reward)
            done += 1
            advance(1)
    if not done:
        raise BudgetError("the budget does not cover one episode; raise it")
    loss = [round(part.mean().item(), 3) for part in torch.tensor(learner.losses).chunk(4)]
    findings = MethodSummary(settings.method, episodes=done, loss=loss)
    return Fitted(files, training_pool, policy.eval(), findings)


def _raw_norm(rows: TrainingRows, encoder: MatrixEncoder) -> float:
    """Return a typical matrix's norm before it is scaled, so that EOS's noise can be scaled with
    it.
    """
    texts = map(rows.template.demonstration, rows.examples[: rows.size])
    squares = [(encoder.table[encoder.tokenize(t)[0]].astype(float) ** 2).sum() for t in texts]
    return math.sqrt(sum(squares) / len(squares))


class VitLearner(Algorithm1):
    """A *query* here is a row of several, whose matrices are averaged."""

    def __init__(
        self, policy: VitPolicy, training_pool: TrainingPool, settings: TrainSettings
    ) -> None:
        optimizer = torch.optim.AdamW(policy.parameters(), _LEARNING_RATE, fused=True)
        super().__init__(optimizer, eq11, replace(settings, replay_capacity=_BUFFER), _BETA)
        self._policy, self._training_pool = policy, training_pool
        self._options = torch.cat([training_pool.keys, policy.eos[None]])
        self._squares = self._options.square().sum(1)
        self.gamma = _FIRST_GAMMA

    @torch.no_grad()
    def _generate(self, queries: Tensor, reward: Reward) -> Collection:
        """Algorithm 2: where EOS is drawn, keep the prefix, draw an example, and go on."""
        rows, rollouts = self._training_pool.rows, self._settings.rollouts
        blocked = rows.blocked(queries[0], rows.pool).any(0, keepdim=True)
        picks = torch.empty(1, rollouts, 0, dtype=torch.long, device=rows.device)
        drew_eos = []
        for _ in range(self._training_pool.shots):
            log_p = self._log_p(queries, blocked, picks)[0, :, -1]
            drew_eos.append(torch.rand_like(log_p[:, -1]) < log_p[:, -1].exp())
            picks = torch.cat([picks, torch.multinomial(log_p[:, :-1].softmax(1), 1)[None]], 2)
        ends = torch.stack([*drew_eos[1:], torch.ones_like(drew_eos[0])], 1)[None]
        return collect(Shortlists(queries, rows.pool[None], blocked), picks, ends, reward)

    def _log_pi(self, batch: Collection) -> Tensor:
        log_p = self._log_p(batch.queries, batch.blocked, batch.picks[..., :-1], batch.picks)
        so_far = log_p.gather(3, batch.picks[..., None])[..., 0].cumsum(2)
        eos_next = torch.nn.functional.pad(log_p[:, :, 1:, -1], (0, 1))  # Certain at the limit.
        return (so_far + eos_next).flatten(1)

    def _log_p(
        self, queries: Tensor, blocked: Tensor, picks: Tensor, taken: Tensor | None = None
    ) -> Tensor:
        """Eq. 4 after each prefix of `picks` (B, K, t), as (B, K, t + 1, pool + 1); EOS is last.

        As in serving, only the nearest candidates compete; and here, those that were `taken`.
        """
        training_pool, (count, rollouts, _) = self._training_pool, picks.shape
        aggregate = training_pool.vectors.inputs[queries].mean(1).repeat_interleave(rollouts, 0)
        z = self._policy(aggregate, training_pool.keys[picks.flatten(0, 1)])
        z = z.unflatten(0, (count, rollouts))
        logits = self.gamma * (2 * z @ self._options.T - self._squares)
        examples, eos = logits[..., :-1], logits[..., -1:].clone()
        eos[:, :, 0] = _NEVER  # A prompt has at least one example.
        rows, size = training_pool.rows, training_pool.rows.size
        far = examples < examples.topk(min(CANDIDATES, size)).values[..., -1:]
        if taken is not None:
            far &= ~one_hot(taken, size).bool()
        shown = rows.repeats(picks, rows.pool).cumsum(2).bool()
        out = far | blocked[:, None, None] | torch.nn.functional.pad(shown, (0, 0, 1, 0))
        return torch.cat([examples.masked_fill(out, _NEVER), eos], 3).log_softmax(3)


METHOD = TrainingMethod(
    lambda run: train_vit(
        run.rows, run.pool_size, run.required_scorer(), run.settings, run.progress
    ),
    frozenset({"--episodes", "--pad-length", "--start", "--reward"}),
)
