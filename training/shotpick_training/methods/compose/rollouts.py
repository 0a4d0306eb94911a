"""Queries with their shortlists, ready for a mixture to be tried on again and again."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.methods.compose.policy import ComposingPolicy, Mixture
from shotpick_training.methods.compose.predictor import Predictor


@dataclass(frozen=True)
class Rollouts:
    """N rollouts of T steps over shortlists of M. A mixture's scores are linear in `criteria`."""

    picks: Tensor
    criteria: Tensor
    """(N, T, M, criteria)."""
    situations: Tensor
    """(N, T, signals), before each pick."""
    blocked: Tensor

    def log_pi(self, mixture: Mixture) -> Tensor:
        """(N, T): of each prefix, with its EOS."""
        scores = (self.criteria @ mixture.weights(self.situations)[..., None])[..., 0]
        chosen = (
            scores.masked_fill(self.blocked, -1e9).log_softmax(2).gather(2, self.picks[..., None])
        )
        stops = mixture.stop_logit(self.situations[:, 1:])
        went_on = torch.nn.functional.pad(logsigmoid(-stops), (1, 0))
        eos = torch.nn.functional.pad(logsigmoid(stops), (0, 1))  # Certain at the limit.
        return (chosen[..., 0] + went_on).cumsum(1) + eos


class ShortlistedQueries:
    """Here a *query* is a place in `rows`, and a *sequence* holds places in its shortlist.

    Each query is read by a predictor that never saw it, and so is as unsure as in serving.
    """

    @torch.no_grad()
    def __init__(
        self,
        policy: ComposingPolicy,
        pool: TrainingPool,
        unseen: list[tuple[Tensor, Predictor]],
        *,
        novel: bool = False,
    ) -> None:
        """Shortlist the queries' candidates.

        With `novel`, no query is offered an example of its own answer's shape.
        """
        self.policy, self.pool = policy, pool
        self.rows = torch.cat([rows for rows, _ in unseen])
        states = [policy.start_with(reader, pool.queries[rows]) for rows, reader in unseen]
        targets, _, self._memory = map(torch.cat, zip(*states, strict=True))
        spec, rows = policy.spec, pool.rows
        nearness = targets.view(len(targets), spec.targets, -1) @ pool.keys.T
        nearness.masked_fill_(rows.blocked(self.rows, rows.pool)[:, None], -torch.inf)
        if novel:
            own_shape = pool.features[self.rows, :1] == pool.features[: rows.size, 0]
            nearness.masked_fill_(own_shape[:, None], -1e9)
        self.shortlists = nearness.topk(min(spec.candidates, rows.size)).indices.flatten(1)
        repeated = rows.repeats(self.shortlists, self.shortlists).tril(-1).any(2)
        self.blocked = repeated | rows.blocked(self.rows, self.shortlists)
        self._described = torch.cat([pool.keys, pool.features[: rows.size]], 1)

    def pool_rows(self, queries: Tensor, sequences: Tensor) -> Tensor:
        found = self.shortlists[queries].gather(1, sequences.clamp_min(0))
        return found.masked_fill(sequences < 0, -1)

    @torch.no_grad()
    def roll(
        self, mixture: Mixture, queries: Tensor, *, noise: float = 1.0, picks: Tensor | None = None
    ) -> Rollouts:
        """Follow `picks`; or sample by Eq. 4, which without `noise` is what serving picks."""
        distinct, places = queries.unique(return_inverse=True)
        if picks is None and not noise and len(distinct) < len(queries):
            once = self.roll(mixture, distinct, noise=0)
            return Rollouts(*(part[places] for part in vars(once).values()))
        memory, blocked = self._memory[queries], self.blocked[queries]
        candidates, steps = self._described[self.shortlists[queries]], []
        everyone = torch.arange(len(queries), device=queries.device)
        for step in range(self.pool.shots):
            criteria, situation = (
                self.policy.criteria(memory, candidates),
                self.policy.situation(memory),
            )
            if picks is None:
                scores = (criteria @ mixture.weights(situation)[..., None])[..., 0]
                scores -= noise * torch.empty_like(scores).exponential_().log()
                pick = scores.masked_fill(blocked, -torch.inf).argmax(1)
            else:
                pick = picks[:, step]
            steps.append((pick, criteria, situation, blocked))
            blocked = blocked | one_hot(pick, blocked.shape[1]).bool()
            memory = self.policy.advance(memory, candidates[everyone, pick])[2]
        return Rollouts(*(torch.stack(part, 1) for part in zip(*steps, strict=True)))
