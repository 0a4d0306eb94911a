"""Retrievers that learn from the LLM: EPR (Rubin et al., 2022), CEIL (Ye et al., 2023).

Their two encoders are linear layers on the stock vectors, which start as nearest neighbours: a few
hundred calls cannot tune a whole transformer.
"""

import math
from collections.abc import Callable

import bm25s
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from shotpick import Example
from shotpick.values import as_text
from shotpick_training.evaluation.methods.base import Method
from shotpick_training.evaluation.setup import usable
from shotpick_training.scoring.metrics import WORD

_USUAL_CALLS = 2000
_SHORTLIST, _KEPT = 50, 5  # EPR keeps this many of the best, and of the worst.
_NEAREST, _SETS = 100, 10
_STEPS, _RATE, _BATCH = 60, 1e-3, 64
_SHARPNESS, _RELEVANCE_SCALE = 20.0, 0.2
_JITTER = 1e-4  # Keeps the kernel of near twins from being singular.


class _DualEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_queries, self.of_examples = (nn.Parameter(torch.eye(width)) for _ in range(2))

    def forward(self, queries: Tensor, examples: Tensor) -> tuple[Tensor, Tensor]:
        return (
            normalize(queries @ self.of_queries, dim=-1),
            normalize(examples @ self.of_examples, dim=-1),
        )

    def fit(self, loss: Callable[[], Tensor]) -> None:
        optimizer = torch.optim.Adam(self.parameters(), _RATE)
        for _ in range(_STEPS):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()


class Epr(Method):
    """Scores examples alone, and learns to rank the best above the worst. Best last."""

    def plan(self, budget: int | None) -> None:
        budget, size = _USUAL_CALLS if budget is None else budget, len(self.setup.pool)
        self._width = max(2, min(_SHORTLIST, math.isqrt(budget // 5), size - 1))
        self._rows = self.setup.sample(budget // self._width, "epr")
        self.upfront_calls = self._width * len(self._rows)

    def configure(self) -> None:
        setup = self.setup
        self._vectors = torch.from_numpy(setup.vectors(setup.pool))
        self._encoder = _DualEncoder(self._vectors.shape[1])
        self._place = {example.id: place for place, example in enumerate(setup.pool)}
        index = bm25s.BM25()
        index.index([_output_words(example) for example in setup.pool], show_progress=False)
        ranked = {self._place[row.id]: self._ranked(row, index) for row in self._rows}
        ranked = {row: places for row, places in ranked.items() if len(places) > 1}
        rng, kept = setup.rng("epr", "pairs"), min(_KEPT, max(1, self._width // 5))

        def loss() -> Tensor:
            rows = rng.sample(list(ranked), min(_BATCH, len(ranked)))
            best = [rng.choice(ranked[row][-kept:]) for row in rows]
            worst = [rng.choice(ranked[row][:kept]) for row in rows]
            queries, examples = self._encoder(self._vectors[rows], self._vectors[best + worst])
            return cross_entropy(_SHARPNESS * queries @ examples.T, torch.arange(len(rows)))

        if ranked:
            self._encoder.fit(loss)
        self._index()

    def _ranked(self, row: Example, index: bm25s.BM25) -> list[int]:
        """List examples with outputs like this row's, from the least helpful to the most."""
        scores = index.get_scores(_output_words(row))
        luck = np.random.default_rng(self.setup.rng(row.id).getrandbits(32)).random(len(scores))
        likely = [self.setup.pool[i] for i in np.lexsort((luck, -scores))[: self._width + 1]]
        shortlist = usable(row, likely)[: self._width]
        rewards = [outcome.reward for outcome in self.ask((row, [e]) for e in shortlist)]
        return [self._place[shortlist[i].id] for i in np.argsort(rewards, kind="stable")]

    def _index(self) -> None:
        self._keys = self._encoder(self._vectors[:1], self._vectors)[1].detach()

    def _nearest(self, query: Example) -> tuple[list[Example], Tensor]:
        """Find the nearest examples, with their relevance, best first."""
        vector = torch.from_numpy(self.setup.embed(query))
        relevance = self._keys @ self._encoder(vector, vector)[0].detach()
        order = relevance.argsort(descending=True, stable=True)[:_NEAREST].tolist()
        near = usable(query, [self.setup.pool[place] for place in order])
        return near, relevance[[self._place[example.id] for example in near]]

    def select(self, query: Example) -> list[Example]:
        return self._nearest(query)[0][: self.setup.shots][::-1]


class Ceil(Epr):
    """From EPR's encoders, learns a determinantal point process over whole sets.

    Each of the two stages gets half of the budget.
    """

    def plan(self, budget: int | None) -> None:
        budget = _USUAL_CALLS if budget is None else budget
        super().plan(budget // 2)
        left = budget - self.upfront_calls
        self._sets = max(2, min(_SETS, math.isqrt(left // 10)))
        self._set_rows = self.setup.sample(left // self._sets, "ceil")
        self.upfront_calls += self._sets * len(self._set_rows)

    def configure(self) -> None:
        super().configure()
        rng, shots, trials = self.setup.rng("ceil", "sets"), self.setup.shots, []
        for row in self._set_rows:
            if len(near := self._nearest(row)[0]) > shots:
                drawn = (rng.sample(range(len(near)), shots) for _ in range(self._sets))
                trials += [(row, [near[i] for i in sorted(one, reverse=True)]) for one in drawn]
        if not trials:
            return
        places = torch.tensor([[self._place[e.id] for e in (row, *shown)] for row, shown in trials])
        vectors = self._vectors[places].unflatten(0, (-1, self._sets))
        rewards = torch.tensor([outcome.reward for outcome in self.ask(trials)])
        beats = rewards.view(-1, self._sets, 1) > rewards.view(-1, 1, self._sets)
        ranks = beats.sum(2)
        margins = (ranks[..., None] - ranks[:, None]) / self._sets

        def loss() -> Tensor:
            queries, examples = self._encoder(vectors[:, :, :1], vectors[:, :, 1:])
            scores = _log_determinant((queries * examples).sum(-1), examples)
            spread = (scores.amax(1) - scores.amin(1)).detach().clamp_min(1e-6)
            leads = (scores[..., None] - scores[:, None]) / spread[:, None, None]
            return ((margins - leads).relu() * beats).sum() / len(scores)

        self._encoder.fit(loss)
        self._index()

    def select(self, query: Example) -> list[Example]:
        """Greedy MAP: add the example that raises the determinant most."""
        near, relevance = self._nearest(query)
        keys, chosen = self._keys[[self._place[example.id] for example in near]], list[int]()
        while len(chosen) < min(self.setup.shots, len(near)):
            sets = torch.tensor([[*chosen, i] for i in range(len(near)) if i not in chosen])
            chosen = sets[_log_determinant(relevance[sets], keys[sets]).argmax()].tolist()
        return [near[i] for i in sorted(chosen, reverse=True)]


def _log_determinant(relevance: Tensor, keys: Tensor) -> Tensor:
    """Score sets of examples by relevance and diversity: the log-determinant of their kernel."""
    similarity = (1 + keys @ keys.transpose(-1, -2)) / 2 + _JITTER * torch.eye(keys.shape[-2])
    return 2 * relevance.sum(-1) / _RELEVANCE_SCALE + similarity.logdet()


def _output_words(example: Example) -> list[str]:
    text = as_text(example.output)
    return WORD.findall(text.casefold()) or [text]
