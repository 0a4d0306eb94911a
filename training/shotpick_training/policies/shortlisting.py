"""What the aiming and the composing policy share: a belief, a mixture, and the steps they take.

A policy describes each candidate of its shortlist. Its *belief* turns some of that into the chance
that the candidate's answer is the query's. At each step, its *mixture* weighs all the criteria
twice: once to pick a candidate, and once to decide whether that one is still worth showing.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from shotpick.selecting.belief import POWER
from shotpick.selecting.policy import CLOSED
from shotpick_training.policies.base import NEVER, PolicyModule

TRAINED_STEPS = 8
"""Later steps share the last one's weights."""
USUAL_SHOTS = 4
"""Where a mixture with no reason to stop sooner ends."""
SHARED_CRITERIA = {
    "always": "1",
    "nearness": "of the two inputs, less that of the nearest candidate",
    "rank": "the same, less that of the nearest candidate with the same answer",
    "odds": "the logarithm of its answer's chance",
    "length": "its tokens, in examples of average length",
}
ANSWER_CRITERIA = {
    "new answer": "its answer's chance, unless that answer is shown already",
    "repeat": "whether its answer is shown already",
}
_ABSENT = -100.0  # A lower nearness marks padding.
_LEAST_CHANCE = 1e-6
_FAINT = 1 / 1024
_NEVER = -1e9
_PARTS_ALONE = 12.0  # How many times more a part is worth if no shape is likely.
_SIGNATURE, _SAME_INPUT = 32, 0.99  # Enough to know an input again, in any precision.

Weights = Mapping[str, float]
"""By the criterion's name."""


class Reading(NamedTuple):
    """A policy's description of B shortlists of M candidates.

    Candidates lie along the last axis, since ONNX Runtime is much quicker on rows than on columns.
    """

    criteria: Tensor
    """(B, own criteria, M)."""
    evidence: Tensor
    """(B, kinds, M): what speaks for the candidate's answer."""
    familiar: Tensor
    """(B, 1, M): 1 for an example like those that training saw, else 0."""
    content: Tensor
    """(B, width, M): what the example is about, for an LLM that likes some more than others."""
    answers: Tensor
    """(B, M, 1)."""
    sureness: Tensor | None = None
    """(B, 1). Default: the likeliest answer's chance."""
    items: Tensor | None = None
    """(B, M, count): places in `needs` that the candidate covers."""
    needs: Tensor | None = None


class Table(NamedTuple):
    """A shortlist as the steps see it. Only `moving`, `bias` and `needs` change."""

    fixed: Tensor
    answers: Tensor
    moving: Tensor
    bias: Tensor
    items: Tensor | None = None
    needs: Tensor | None = None


class Representatives(nn.Module):
    """Marks one typical example of each answer, so that a search can ask for many answers.

    Without it, a shortlist would fill up with the examples of one common answer.
    """

    axes: Tensor
    marked: Tensor

    @torch.no_grad()
    def __init__(self, inputs: Tensor, answers: Tensor) -> None:
        """Choose, for each of the pool's `answers`, the input that is nearest their mean."""
        super().__init__()
        groups = answers.unique(return_inverse=True)[1]
        sums = torch.zeros_like(inputs).index_add_(0, groups, inputs)
        order = (inputs * sums[groups]).sum(1).argsort(descending=True, stable=True)
        chosen = order[np.unique(groups[order].cpu(), return_index=True)[1].tolist()]
        seeded = torch.Generator().manual_seed(0)
        axes = torch.randn(inputs.shape[1], _SIGNATURE, generator=seeded).to(inputs.device)
        self.register_buffer("axes", axes)
        self.register_buffer("marked", normalize(inputs[chosen] @ axes).T.contiguous())

    def forward(self, inputs: Tensor) -> Tensor:
        """Mark the inputs that are a representative's with 1, as (n, 1)."""
        likeness = (normalize(inputs @ self.axes) @ self.marked).amax(1, keepdim=True)
        return (likeness > _SAME_INPUT).float()


def flags(representative: Tensor, familiar: Tensor, mark: float) -> Tensor:
    """Make a key's last column. A target finds representatives by it, and hardly feels the rest.

    One column serves for both, since FAISS is much quicker on widths such as 128 and 160. With a
    `mark` that is a power of two, half precision holds each of its values exactly.
    """
    return mark * representative + _FAINT * familiar * (1 + (mark - 1) * representative)


def is_familiar(column: Tensor) -> Tensor:
    """Read from a key's last column whether training saw its like: 1 or 0."""
    return column.ceil() - column.floor()


class Believer(nn.Module):
    """Shares one query's belief out among its candidates.

    An unfamiliar example keeps the share that its nearness alone gives it, since the policy's
    evidence means nothing for a label or a shape that training never saw.
    """

    def __init__(self, usual: Sequence[float]) -> None:
        """Start from `usual` weights: of the evidence, of nearness, and of an answer's count."""
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([usual]))
        self.reach = nn.Parameter(torch.tensor([[0.0], [3.0]]))
        self.base = nn.Parameter(torch.zeros(1))

    def forward(self, reading: Reading, nearness: Tensor, same: Tensor) -> Tensor:
        """Share the belief out, as (B, 1, M). A `sureness` leaves some for unlisted answers."""
        present, familiar = nearness > _ABSENT, reading.familiar
        counts = (present.float() @ same + _LEAST_CHANCE).log()
        logits = self.weights @ torch.cat([reading.evidence, nearness, counts], 1)
        known = torch.where(present & familiar.bool(), logits, _NEVER).softmax(2)
        strange = (POWER * nearness).softmax(2) * (1 - familiar)
        if reading.sureness is not None:
            signs = torch.cat([nearness.amax(2), reading.sureness], 1)
            known = known * (signs @ self.reach + self.base).sigmoid()[:, None]
        shares: Tensor = strange + known * (1 - strange.sum(2, keepdim=True))
        return shares


class Mixture(nn.Module):
    """How much each criterion counts at each step: for the pick, and for stopping before it."""

    def __init__(
        self, own: Sequence[str], covered: Sequence[str], content: int, shots: int
    ) -> None:
        super().__init__()
        fixed = [*SHARED_CRITERIA, *own]
        self.names = [*fixed, *(f"{name} if sure" for name in fixed), *[""] * content]
        self.names += [*ANSWER_CRITERIA, *covered]
        self.steps = min(shots, TRAINED_STEPS)
        self.weights = nn.Parameter(torch.zeros(self.steps, len(self.names), 2))

    @property
    def is_content(self) -> Tensor:
        return torch.tensor([not name for name in self.names], device=self.weights.device)

    @torch.no_grad()
    def set(self, picks: Sequence[Weights], stop: Weights | None = None) -> "Mixture":
        """Give the steps these weights in turn. Without `stop`, it ends at the usual length."""
        self.weights.zero_()
        for step, own in enumerate(self.weights):
            ending = (step and stop) or {"always": NEVER if step < USUAL_SHOTS else -NEVER}
            for head, named in enumerate([picks[step % len(picks)], ending]):
                for name, weight in named.items():
                    own[self.names.index(name), head] = weight
        return self

    @torch.no_grad()
    def inherit(self, weights: Tensor, *, same_keys: bool) -> "Mixture":
        """Take over another mixture's weights. Steps that it never had copy its last one."""
        self.weights.copy_(weights[torch.arange(self.steps).clamp_max(len(weights) - 1)])
        self.weights[:, self.is_content] *= same_keys
        return self


class ShortlistingModule(PolicyModule):
    """A policy in torch that searches once, and takes all its steps among what it found."""

    believer: Believer
    mixture: Mixture
    usual_tokens: Tensor

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension
        self.register_buffer("usual_tokens", torch.ones(1))
        self.register_buffer("shown", torch.tensor([[0.0], [1.0]]))

    @abstractmethod
    def read(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Return each query's targets, side by side, and its memory."""

    @abstractmethod
    def describe(self, memory: Tensor, described: Tensor, answers: Tensor) -> Reading: ...

    @abstractmethod
    def habits(self, token_cost: float) -> dict[str, Mixture]:
        """Make mixtures that suit different LLMs. The first is for a capable reader."""

    def begin(
        self, reading: Reading, nearness: Tensor, tokens: Tensor, bias: Tensor
    ) -> tuple[Table, Tensor]:
        """Lay out the table from columns (B, M, 1), and return it with the belief, as a column."""
        answers, nearness = reading.answers.transpose(1, 2), nearness.transpose(1, 2)
        same = (reading.answers == answers).float()
        shares = self.believer(reading, nearness, same)
        chances = shares @ same
        near = (nearness - nearness.amax(2, keepdim=True)).clamp(min=_ABSENT)
        raised = near - _ABSENT
        rank = raised - (same * raised).amax(2)[:, None]
        zero, odds = 0 * near, (chances + _LEAST_CHANCE).log()
        length = tokens.transpose(1, 2) / self.usual_tokens
        fixed = torch.cat([zero + 1, near, rank, odds, length, reading.criteria], 1)
        sure = (
            chances.amax(2, keepdim=True) if reading.sureness is None else reading.sureness[:, None]
        )
        fixed = torch.cat([fixed, fixed * (4 * sure - 2.8), reading.content], 1)
        moving, needs = torch.cat([chances, zero], 1), reading.needs
        if needs is not None:  # Where no candidate has the answer, it must be built from parts.
            needs = needs * (1 + _PARTS_ALONE * (1 - shares.sum(2)) ** 3)
        table = Table(fixed, answers, moving, bias.transpose(1, 2), reading.items, needs)
        return table, shares.transpose(1, 2)

    def criteria(self, table: Table) -> Tensor:
        """Give each candidate's criteria, as (B, criteria, M) in the mixture's order."""
        return torch.cat([table.fixed, table.moving], 1)

    def taken(self, table: Table, pick: Tensor) -> Table:
        """Return the table after the picks (B, 1, 1)."""
        same = table.answers == table.answers.gather(2, pick)
        moving = torch.where(same, self.get_buffer("shown"), table.moving)
        closed = pick.float() + CLOSED  # About `CLOSED`, in the shape that ONNX needs.
        table = table._replace(moving=moving, bias=table.bias.scatter(2, pick, closed))
        if table.items is None or table.needs is None:
            return table
        items = table.items.gather(1, pick.repeat(1, 1, int(table.items.shape[2]))).flatten(1)
        return table._replace(needs=table.needs.scatter(1, items, 0 * items.float()))

    def step(self, number: Tensor, table: Table) -> tuple[Table, Tensor, Tensor, Tensor]:
        """Take one step. Return the table after it, the picks, their scores and the stop logits."""
        last = torch.tensor(self.mixture.steps - 1)
        weights = self.mixture.weights.transpose(1, 2)[torch.minimum(number, last)]
        scores, stops = (weights @ self.criteria(table)).split([1, 1], 1)
        pick = (scores + table.bias).argmax(2, keepdim=True)
        return self.taken(table, pick), pick, scores.gather(2, pick), stops.gather(2, pick)

    def steps(self, memory: Tensor, candidates: Sequence[Tensor], most: int) -> tuple[Tensor, ...]:
        """Take `most` steps, and return `shotpick.selecting.policy.Steps` as tensors."""
        described, nearness, answers, tokens, bias = candidates
        table, shares = self.begin(
            self.describe(memory, described, answers), nearness, tokens, bias
        )
        taken = []
        for number in torch.arange(most):
            table, *outcome = self.step(number, table)
            taken.append(outcome)
        return *map(torch.stack, zip(*taken, strict=True)), shares
