"""A Gaussian process that predicts the LLM's reward for a sequence.

It may look at the query's right answer, which the policy never sees. A few hundred calls are
too few to tune a network on; here the marginal likelihood decides which features matter.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.feedback.protocol import ModelFit

_MAX_CALLS = 1500  # Fitting is cubic in the calls; the latest are the most relevant.
_MAX_CALLS_TO_TUNE = 500
_MIN_CALLS_TO_CHECK = 30
_FIT_STEPS, _FIT_RATE = 40, 0.12
_DESCRIBED_PICKS, _DESCRIBED_OF_KEY = 8, 127
_LEAST_NOISE = 0.01
_FOLDS = 5


class KernelInputs(NamedTuple):
    """What the reward model knows of a prompt."""

    shape: Tensor
    """Length, and by position the similarity and the output agreement with the query."""
    query: Tensor
    answer: Tensor
    closest: Tensor
    """The key of the example next to the query."""
    mean_key: Tensor


def describe(training_pool: TrainingPool, queries: Tensor, sequences: Tensor) -> KernelInputs:
    rows, inputs = training_pool.rows, training_pool.vectors.inputs
    present = (sequences >= 0).float()
    picks = sequences.clamp_min(0)
    count = present.sum(1, keepdim=True)
    agreement = rows.agreement(queries[:, None], picks)[:, 0] * present
    similarity = (inputs[picks] * inputs[queries][:, None]).sum(2) * present
    among = rows.agreement(picks, picks) * present[:, None] * present[:, :, None]
    shape = [
        *(part[:, :_DESCRIBED_PICKS] for part in (present, agreement, similarity)),
        count,
        training_pool.length(sequences)[:, None] / count,
        agreement.sum(1, keepdim=True),
        agreement.sum(1, keepdim=True) / count,
        agreement.amax(1, keepdim=True),
        similarity.sum(1, keepdim=True) / count,
        similarity.amax(1, keepdim=True),
        among.sum((1, 2))[:, None] / count**2,
    ]
    keys = training_pool.keys[:, :_DESCRIBED_OF_KEY][picks] * present[..., None]
    return KernelInputs(
        torch.cat(shape, 1),
        inputs[queries],
        training_pool.vectors.outputs[queries],
        keys[:, 0],
        keys.sum(1) / count,
    )


def _distances(a: Tensor, b: Tensor) -> Tensor:
    return (a.square().sum(1)[:, None] + b.square().sum(1) - 2 * a @ b.T).clamp_min(0)


class _Kernel(nn.Module):
    def __init__(self, sample: KernelInputs, linear: bool) -> None:
        super().__init__()
        self._linear, self.centre = linear, sample.shape.mean(0)
        self.spread = sample.shape.std(0).nan_to_num().clamp_min(0.05)
        self.log_relevance = nn.Parameter(torch.full_like(self.spread, -2.0))
        self.log_content = nn.Parameter(torch.full((2,), -1.0))
        self.log_weights = nn.Parameter(torch.tensor([0.0, -2.5, -2.5, -4.0, -4.0]))
        self.log_noise = nn.Parameter(torch.tensor(-2.0))

    def forward(self, a: KernelInputs, b: KernelInputs, *, by_query: bool = True) -> Tensor:
        scale, content = self.log_relevance.exp() / self.spread, self.log_content.exp()
        shape = torch.exp(-_distances(a.shape * scale, b.shape * scale) / 2)
        query = by_query * torch.exp(
            -content[0] * _distances(a.query, b.query) - content[1] * _distances(a.answer, b.answer)
        )
        terms = [shape, shape * query, query, a.closest @ b.closest.T, a.mean_key @ b.mean_key.T]
        if self._linear:
            left, right = ((one.shape - self.centre) / self.spread for one in (a, b))
            terms[0] = left @ right.T / len(self.spread)
        weighted: list[Tensor] = [
            w * term for w, term in zip(self.log_weights.exp(), terms, strict=True)
        ]
        return sum(weighted[1:], weighted[0])

    def factor(self, features: KernelInputs) -> Tensor:
        noise = (self.log_noise.exp() + _LEAST_NOISE) * torch.eye(
            len(features.shape), device=self.spread.device
        )
        precise = KernelInputs(
            *(part.double() for part in features)
        )  # Many prompts are near twins.
        factor: Tensor = torch.linalg.cholesky(self(precise, precise) + noise).float()
        return factor


class RewardModel:
    """A Gaussian process that predicts the LLM's reward for a query and its examples."""

    def __init__(
        self,
        training_pool: TrainingPool,
        queries: Tensor,
        sequences: Tensor,
        rewards: Tensor,
        *,
        linear: bool = False,
    ) -> None:
        """Fit the calls. With `linear`, a prompt's shape acts on all queries in a straight line."""
        self._training_pool, self._queries = training_pool, queries[-_MAX_CALLS:]
        self._known = describe(training_pool, self._queries, sequences[-_MAX_CALLS:])
        self._mean, self._scale = rewards.mean(), rewards.std().nan_to_num().clamp_min(1e-3)
        self._values = (rewards[-_MAX_CALLS:] - self._mean) / self._scale
        values = self._values[:, None]
        self._kernel = _Kernel(self._known, linear).to(rewards.device)
        chosen = torch.randperm(len(values), device=rewards.device)[:_MAX_CALLS_TO_TUNE]
        self._tune(KernelInputs(*(part[chosen] for part in self._known)), values[chosen])
        self._weights = torch.cholesky_solve(values, self._kernel.factor(self._known))[:, 0]

    def _tune(self, features: KernelInputs, values: Tensor) -> None:
        optimizer = torch.optim.Adam(self._kernel.parameters(), lr=_FIT_RATE)
        with torch.enable_grad():
            for _ in range(_FIT_STEPS):
                factor = self._kernel.factor(features)
                fit = (values * torch.cholesky_solve(values, factor)).sum() / 2
                optimizer.zero_grad()
                (fit + factor.diagonal().log().sum()).backward()
                optimizer.step()
        self._kernel.requires_grad_(False)

    def __call__(self, queries: Tensor, sequences: Tensor) -> Tensor:
        covariance: Tensor = self._kernel(
            describe(self._training_pool, queries, sequences), self._known
        )
        return (self._mean + self._scale * covariance @ self._weights).clamp(0, 1)

    def in_general(self, queries: Tensor, sequences: Tensor) -> Tensor:
        """Predict from what holds for all queries, without what was seen of ones like these."""
        features = describe(self._training_pool, queries, sequences)
        covariance: Tensor = self._kernel(features, self._known, by_query=False)
        return self._mean + self._scale * covariance @ self._weights

    def checked(self) -> ModelFit:
        """Predict each fifth of the queries' calls from the other calls, and see how that fits."""
        folds = self._queries.unique(return_inverse=True)[1] % _FOLDS
        if len(folds) < _MIN_CALLS_TO_CHECK:
            return ModelFit(self)
        inverse = torch.cholesky_inverse(self._kernel.factor(self._known))
        predicted = self._values.clone()
        for fold in folds.unique():
            held = folds == fold
            predicted[held] -= torch.linalg.solve(inverse[held][:, held], self._weights[held])
        return ModelFit.checked(self, self._scale * predicted, self._scale * self._values)
