"""How the ViT learns: from real rewards as in the paper, and from a reward model by rivals."""

import copy
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import dropout1d, one_hot, pad

from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.feedback.algorithm1 import Algorithm1
from shotpick_training.feedback.losses import eq11
from shotpick_training.feedback.rivals import RivalLearner, halved
from shotpick_training.feedback.trajectories import Collection, Reward, Shortlists, collect
from shotpick_training.methods.network import NetworkTraining
from shotpick_training.methods.vit.policy import CANDIDATES, FINAL_GAMMA, NORM, VitPolicy
from shotpick_training.settings import TrainSettings

_BETA, PAPER_RATE, _BUFFER, _FIRST_GAMMA = 0.01, 1e-5, 50, 0.1  # Appendix B
_RIVAL_BETA, _RIVAL_RATE = 0.03, 5e-4
_HIDDEN_SHARE = 0.5
"""Of a query's tokens, in each update. Without that, a hundred queries are learned by heart."""
_NEVER = -1e9


def _logits(
    policy: VitPolicy, pool: TrainingPool, z: Tensor, blocked: Tensor, picks: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute Eq. 4's logits at a gamma of 1, and mark the options that the loop's rules forbid.

    `z` (..., t + 1, D) follows each prefix of `picks` (..., t). Both results are
    (..., t + 1, pool + 1), with EOS last.
    """
    eos = 2 * z @ policy.eos - policy.eos.square().sum()
    logits = torch.cat([2 * z @ pool.keys.T - NORM**2, eos[..., None]], -1)
    shown = pool.rows.repeats(picks, pool.rows.pool).cumsum(-2).bool()
    forbidden = pad(blocked | pad(shown, (0, 0, 1, 0)), (0, 1))
    forbidden[..., 0, -1] = True  # A prompt has at least one example.
    return logits, forbidden


class VitLearner(Algorithm1):
    """The paper's Algorithms 1 and 2. An episode's queries are averaged into one matrix."""

    def __init__(
        self,
        policy: VitPolicy,
        pool: TrainingPool,
        settings: TrainSettings,
        rate: float = PAPER_RATE,
    ) -> None:
        optimizer = torch.optim.AdamW(policy.parameters(), rate, fused=True)
        super().__init__(optimizer, eq11, replace(settings, replay_capacity=_BUFFER), _BETA)
        self._policy, self._pool, self._gamma = policy, pool, FINAL_GAMMA

    def anneal(self, progress: float) -> None:
        """Set gamma for this share of the training. It rises over the first half."""
        self._gamma = _FIRST_GAMMA + (FINAL_GAMMA - _FIRST_GAMMA) * min(1, 2 * progress)

    def episode(self, queries: Tensor, reward: Reward) -> None:
        """Learn from `queries`: single rows, or (B, n) for n rows that share each sequence."""

        def mean(groups: Tensor, sequences: Tensor) -> Tensor:  # B.2.3. With one row, it is Eq. 5.
            repeated = sequences.repeat_interleave(groups.shape[1], 0)
            return reward(groups.flatten(), repeated).view(groups.shape).mean(1)

        super().episode(queries.view(len(queries), -1), mean)

    @torch.no_grad()
    def _generate(self, queries: Tensor, reward: Reward) -> Collection:
        """Algorithm 2: where EOS is drawn, keep the prefix, draw an example, and go on."""
        rows, shape = self._pool.rows, (len(queries), self._settings.rollouts)
        blocked = rows.blocked(queries.flatten(), rows.pool).unflatten(0, queries.shape).any(1)
        picks = torch.empty(*shape, 0, dtype=torch.long, device=rows.device)
        drew_eos = []
        for _ in range(self._pool.shots):
            log_p = self._log_p(queries, blocked, picks)[:, :, -1]
            drew_eos.append(torch.rand_like(log_p[..., -1]) < log_p[..., -1].exp())
            drawn = log_p[..., :-1].flatten(0, 1).softmax(1).multinomial(1)
            picks = torch.cat([picks, drawn.view(*shape, 1)], 2)
        ends = torch.stack([*drew_eos[1:], torch.ones_like(drew_eos[0])], 2)
        lists = Shortlists(queries, rows.pool.expand(len(queries), -1), blocked)
        return collect(lists, picks, ends, reward)

    def _log_pi(self, batch: Collection) -> Tensor:
        log_p = self._log_p(batch.queries, batch.blocked, batch.picks[..., :-1], batch.picks)
        so_far = log_p.gather(3, batch.picks[..., None])[..., 0].cumsum(2)
        eos_next = pad(log_p[:, :, 1:, -1], (0, 1))  # Certain at the limit.
        return (so_far + eos_next).flatten(1)

    def _log_p(
        self, queries: Tensor, blocked: Tensor, picks: Tensor, taken: Tensor | None = None
    ) -> Tensor:
        """Compute Eq. 4 after each prefix of `picks` (B, K, t), as (B, K, t + 1, pool + 1).

        As in serving, only the nearest candidates compete; and here, those that were `taken`.
        """
        pool, size, (count, rollouts, _) = self._pool, self._pool.rows.size, picks.shape
        aggregate = pool.vectors.inputs[queries].mean(1).repeat_interleave(rollouts, 0)
        with halved(picks.device):
            z = self._policy(aggregate, pool.keys[picks.flatten(0, 1)])
        z = z.unflatten(0, (count, rollouts))
        logits, forbidden = _logits(self._policy, pool, z, blocked[:, None, None], picks)
        examples = logits[..., :-1]
        far = examples < examples.topk(min(CANDIDATES, size)).values[..., -1:]
        if taken is not None:
            far &= ~one_hot(taken, size).bool()
        out = forbidden | pad(far, (0, 1))
        return (self._gamma * logits).masked_fill(out, _NEVER).log_softmax(3)


class VitRivals(RivalLearner):
    """Learns from rivals, with Eq. 4's logits as the scores."""

    def __init__(self, policy: VitPolicy, pool: TrainingPool, updates: int) -> None:
        super().__init__(policy, _RIVAL_RATE, _RIVAL_BETA, updates)
        self._policy, self._pool = policy, pool

    @property
    def _pool_size(self) -> int:
        return self._pool.rows.size

    def roll(self, queries: Tensor) -> Tensor:
        picks = torch.empty(len(queries), 0, dtype=torch.long, device=queries.device)
        for _ in range(self._pool.shots):
            examples = self._after(queries, picks, 0.0)[:, -1, :-1]
            picks = torch.cat([picks, examples.softmax(1).multinomial(1)], 1)
        return picks

    def _scores(self, queries: Tensor, picks: Tensor) -> Tensor:
        return self._after(queries, picks[:, :-1], _HIDDEN_SHARE)

    def _after(self, queries: Tensor, picks: Tensor, hidden: float) -> Tensor:
        pool, rows = self._pool, self._pool.rows
        tokens = pool.vectors.inputs[queries].unflatten(1, self._policy.spec.key_shape)
        with halved(rows.device):
            z = self._policy(dropout1d(tokens, hidden).flatten(1), pool.keys[picks])
        blocked = rows.blocked(queries, rows.pool)[:, None]
        logits, forbidden = _logits(self._policy, pool, z, blocked, picks)
        return (FINAL_GAMMA * logits).masked_fill(forbidden, -torch.inf)


class VitTraining(NetworkTraining[VitPolicy]):
    """Trains the ViT by the shared recipe."""

    def rival_learner(self, network: VitPolicy, updates: int) -> VitRivals:
        return VitRivals(network, self.pool, updates)

    def learner(self, start: VitPolicy, *, replay: bool) -> tuple[VitLearner, VitPolicy]:
        policy = copy.deepcopy(start)
        return VitLearner(policy, self.pool, self._run.settings), policy
