"""Queries with their shortlists, ready for a mixture to be tried on again and again."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from shotpick.selecting.belief import NOWHERE, nearness
from shotpick.selecting.policy import CLOSED
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.policies.shortlisting import Mixture, Reading, ShortlistingModule, Table

_PRIOR_STRENGTH = 2.0


class Situation(NamedTuple):
    """One step of N rollouts over shortlists of M. A mixture is linear in the `criteria`."""

    criteria: Tensor
    """(N, M, criteria)."""
    blocked: Tensor
    pick: Tensor

    @property
    def picked(self) -> Tensor:
        """The criteria of each picked candidate, as (N, criteria)."""
        return self.criteria[torch.arange(len(self.pick), device=self.pick.device), self.pick]


class Rollouts(NamedTuple):
    """The picks that a mixture has made for some queries."""

    picks: Tensor
    """(N, T), with the stop gate ignored."""
    criteria: Tensor
    """(N, T, criteria) of the picks."""

    def stops(self, mixture: Mixture) -> Tensor:
        """Compute the logit of ending before each pick but the first, as (N, T - 1)."""
        return (self.criteria * mixture.weights[..., 1]).sum(2)[:, 1:]

    def served(self, mixture: Mixture) -> Tensor:
        """Cut the picks where the mixture stops."""
        return self.picks.masked_fill(pad(self.stops(mixture) > 0, (1, 0)).cumsum(1) > 0, -1)


class ShortlistedQueries:
    """Some queries with their shortlists, on which mixtures can be tried.

    Here a *query* is a place in `rows`, and a *sequence* holds places in its shortlist.
    """

    @torch.no_grad()
    def __init__(
        self,
        policy: ShortlistingModule,
        pool: TrainingPool,
        queries: Tensor,
        targets: Tensor,
        memory: Tensor,
        *,
        unseen: int,
        hidden: Tensor | None = None,
    ) -> None:
        """Shortlist the queries' candidates, and fit the policy's belief to them.

        Args:
            policy: Its belief is fitted in place.
            pool: Under the policy's keys.
            queries: Rows.
            targets: What the policy read from them.
            memory: The same.
            unseen: How many of the first queries it read without having been trained on them.
            hidden: (queries, pool): the examples that each is never offered.
        """
        self.policy, self.pool, self.rows = policy, pool, queries
        spec, rows, inputs = policy.spec, pool.rows, pool.vectors.inputs
        scores = targets.view(len(targets), spec.targets, -1) @ pool.keys.T
        scores.masked_fill_(rows.blocked(queries, rows.pool)[:, None], -torch.inf)
        if hidden is not None:
            scores.masked_fill_(hidden[:, None], -1e9)
        self.shortlists = listed = scores.topk(min(spec.candidates, rows.size)).indices.flatten(1)
        self.blocked = rows.repeats(listed, listed).tril(-1).any(2) | rows.blocked(queries, listed)
        cosines = (inputs[queries] @ inputs[: rows.size].T).gather(1, listed)
        near = torch.from_numpy(nearness(cosines.cpu().numpy())).to(rows.device)
        near.masked_fill_(self.blocked, NOWHERE)
        stored = pool.features[: rows.size] if policy.features.stored else pool.keys[:, :0]
        described = torch.cat([pool.keys, stored], 1)[listed]
        reading = policy.describe(memory, described, pool.answers[listed][..., None])
        policy.usual_tokens.fill_(float(rows.tokens[rows.pool].float().mean()))
        own = pool.features[:, 0] if policy.features.stored else rows.agreement.output_ids
        right = (own[listed] == own[queries, None]) & ~self.blocked
        known = Reading(*(None if part is None else part[:unseen] for part in reading))  # type: ignore[arg-type]
        _fit_belief(policy, known, near[:unseen], right[:unseen])
        tokens = rows.tokens[listed].float()
        self._table = policy.begin(
            reading, *(c[..., None] for c in (near, tokens, CLOSED * self.blocked))
        )[0]

    def pool_rows(self, queries: Tensor, sequences: Tensor) -> Tensor:
        found = self.shortlists[queries].gather(1, sequences.clamp_min(0))
        return found.masked_fill(sequences < 0, -1)

    @torch.no_grad()
    def walk(
        self, mixture: Mixture, queries: Tensor, noise: float = 0.0, picks: Tensor | None = None
    ) -> Iterator[Situation]:
        """Follow `picks`; or sample by Eq. 4, which without `noise` is what serving picks."""
        table = Table(*(None if part is None else part[queries] for part in self._table))  # type: ignore[arg-type]
        for step, weights in enumerate(mixture.weights):
            criteria, blocked = self.policy.criteria(table).mT, table.bias[:, 0] < 0
            if picks is None:
                scores = criteria @ weights[:, 0]
                if noise:
                    scores -= noise * torch.empty_like(scores).exponential_().log()
                pick = scores.masked_fill(blocked, -torch.inf).argmax(1)
            else:
                pick = picks[:, step]
            yield Situation(criteria, blocked, pick)
            table = self.policy.taken(table, pick[:, None, None])

    def roll(self, mixture: Mixture, queries: Tensor, noise: float = 0.0) -> Rollouts:
        steps = [(one.pick, one.picked) for one in self.walk(mixture, queries, noise)]
        return Rollouts(*(torch.stack(part, 1) for part in zip(*steps, strict=True)))

    def log_pi(self, mixture: Mixture, queries: Tensor, picks: Tensor) -> Tensor:
        """Compute the log-probability of each prefix of `picks` with its EOS, as (N, T)."""
        went_on, ended = list[Tensor](), list[Tensor]()
        for weights, one in zip(
            mixture.weights, [*self.walk(mixture, queries, 0, picks)], strict=True
        ):
            scores, stops = (one.criteria @ weights).unbind(2)
            log_p = scores.masked_fill(one.blocked, -1e9).log_softmax(1)
            # The gate looks at the next pick, so EOS may come before any of them.
            ended.append((log_p + logsigmoid(stops)).logsumexp(1, keepdim=True))
            going_on = logsigmoid(-stops) if went_on else 0
            went_on.append((log_p + going_on).gather(1, one.pick[:, None]))
        eos = pad(torch.cat(ended, 1)[:, 1:], (0, 1))  # It is certain at the limit.
        return torch.cat(went_on, 1).cumsum(1) + eos


@torch.enable_grad()
def _fit_belief(policy: ShortlistingModule, reading: Reading, near: Tensor, right: Tensor) -> None:
    """Make the right answers as likely as can be, without straying far from the usual weights."""
    believer, listed = policy.believer, right.any(1)
    same = (reading.answers == reading.answers.mT).float()
    usual = [parameter.detach().clone() for parameter in believer.parameters()]
    optimizer = torch.optim.LBFGS(believer.parameters(), max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        shares = believer(reading, near[:, None], same)[:, 0]
        chances = torch.where(listed, (shares * right).sum(1), 1 - shares.sum(1))
        moved = zip(believer.parameters(), usual, strict=True)
        prior = sum((now - first).square().sum() for now, first in moved)
        total: Tensor = _PRIOR_STRENGTH * prior / 2 - (chances + 1e-4).log().sum()
        total.backward()
        return total

    optimizer.step(loss)
    believer.requires_grad_(False)
