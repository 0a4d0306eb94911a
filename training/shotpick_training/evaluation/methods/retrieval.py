"""Methods that never consult the LLM."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

import bm25s
import numpy as np
import torch

from shotpick import Example
from shotpick.encoders.transformer import TransformerEncoder
from shotpick.limits import MAX_SHOTS
from shotpick.prompts.embedding import embedded, embedded_example
from shotpick.runtime.arrays import Floats
from shotpick.values import as_number, as_text
from shotpick_training.encoders.in_torch import fetch_or_export_encoder
from shotpick_training.evaluation.methods.base import Method
from shotpick_training.evaluation.setup import picks, usable
from shotpick_training.scoring.metrics import WORD

_SPARE = 32  # Fetched beyond the shots, in case some repeat each other or the query.


class ZeroShot(Method):
    """Shows no examples."""

    def select(self, query: Example) -> list[Example]:
        return []


class Constant(ZeroShot):
    """One guess for every query, with no LLM: the pool's median number or commonest output."""

    def plan(self, budget: int | None) -> None:
        outputs = [example.output for example in self.setup.pool]
        if self.setup.task.metric.lower_is_better:
            self._guess = str(statistics.median(as_number(output) or 0.0 for output in outputs))
        else:
            self._guess = statistics.mode(map(as_text, outputs))

    def answer(self, shown: Sequence[Example]) -> str:
        return self._guess


class Random(Method):
    """Shows random examples, drawn afresh for each query."""

    def select(self, query: Example) -> list[Example]:
        drawn = self.setup.sample(self.setup.shots + _SPARE, "random", query.id)
        return usable(query, drawn)[: self.setup.shots]


class Bm25(Method):
    """The best matches by words, best last."""

    needs_words = True

    def configure(self) -> None:
        self._index = bm25s.BM25()
        self._index.index([self._words(e) for e in self.setup.pool], show_progress=False)

    def select(self, query: Example) -> list[Example]:
        order = np.argsort(-self._index.get_scores(self._words(query)), kind="stable")
        best = [self.setup.pool[row] for row in order[: self.setup.shots + _SPARE]]
        return usable(query, best)[: self.setup.shots][::-1]

    def _words(self, example: Example) -> list[str]:
        text = embedded(self.setup.selector.manifest.template, example.input)
        return WORD.findall(text.casefold()) or [text]


class Knn(Method):
    """The nearest neighbours on the stock encoder, nearest last."""

    def configure(self) -> None:
        self._knn = self.setup.knn

    def select(self, query: Example) -> list[Example]:
        return picks(self._knn, query, self.setup.shots)


class TunedKnn(Knn):
    """The nearest neighbours on the bundle's own tuned encoder."""

    def configure(self) -> None:
        self._knn = self.setup.knn_on_own_encoder


class Contriever(Method):
    """Shows the examples with the largest inner product on Contriever's vectors, best last."""

    needs_words = True
    only_by_name = True
    source = "facebook/contriever"

    def configure(self) -> None:
        files = fetch_or_export_encoder(self.source)
        mean = replace(files, spec=replace(files.spec, pooling="mean"))
        self._encoder = TransformerEncoder(mean, self.setup.selector.device)
        self._vectors = np.array([self._vector(example) for example in self.setup.pool])

    def select(self, query: Example) -> list[Example]:
        order = np.argsort(-self._vectors @ self._vector(query), kind="stable")
        best = [self.setup.pool[row] for row in order[: self.setup.shots + _SPARE]]
        return usable(query, best)[: self.setup.shots][::-1]

    def _vector(self, example: Example) -> Floats:
        text = embedded_example(self.setup.selector.manifest.template, example)
        tokens = self._encoder.tokenize(text)[0]
        mean: Floats = self._encoder.pooled([tokens])[0] / len(tokens)
        return mean


class ProbeKnn(Method):
    """The nearest neighbours within the label that a linear probe predicts."""

    kinds = ("label",)

    def configure(self) -> None:
        setup = self.setup
        self._vectors = setup.vectors(setup.pool)
        number = {label: i for i, label in enumerate(setup.task.labels)}
        self._labels = np.array([number[as_text(example.output)] for example in setup.pool])
        self._probe = _logistic_regression(self._vectors, self._labels, len(number))

    def select(self, query: Example) -> list[Example]:
        vector = self.setup.embed(query)
        label = int(self._probe(torch.from_numpy(vector)).argmax())
        rows = np.flatnonzero(self._labels == label)
        order = rows[np.argsort(-self._vectors[rows] @ vector, kind="stable")]
        best = [self.setup.pool[row] for row in order[: self.setup.shots + _SPARE]]
        return usable(query, best)[: self.setup.shots][::-1]


def _logistic_regression(vectors: np.ndarray, labels: np.ndarray, count: int) -> torch.nn.Linear:
    """Fit a logistic regression, with a penalty like scikit-learn's at C = 10."""
    probe = torch.nn.Linear(vectors.shape[1], count)
    for parameter in probe.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.LBFGS(probe.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        predicted = probe(torch.from_numpy(vectors))
        total = torch.nn.functional.cross_entropy(predicted, torch.from_numpy(labels))
        total = total + probe.weight.square().sum() / (20 * len(labels))
        total.backward()
        return total

    optimizer.step(loss)
    return probe.requires_grad_(False)


class Mmr(Knn):
    """Maximal marginal relevance among the 20 nearest, at LangChain's weight of one half."""

    def select(self, query: Example) -> list[Example]:
        setup = self.setup
        near = picks(self._knn, query, min(MAX_SHOTS, max(20, setup.shots)))[::-1]
        vectors = setup.vectors(near)
        relevance, similarity = vectors @ setup.embed(query), vectors @ vectors.T
        chosen = [0] if near else []
        while len(chosen) < min(setup.shots, len(near)):
            merit = relevance - similarity[:, chosen].max(axis=1)
            merit[chosen] = -np.inf
            chosen.append(int(merit.argmax()))
        return [near[i] for i in reversed(chosen)]
