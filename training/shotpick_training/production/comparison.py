"""Comparing two versions on past queries, with no LLM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch

from shotpick import Example, Selector
from shotpick.progress import SILENT
from shotpick.selecting.policy import KnnPolicy
from shotpick_training.data.experience import Logged
from shotpick_training.data.output_similarity import OutputSimilarity
from shotpick_training.data.rows import TrainingRows, embed
from shotpick_training.data.split import Split
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.feedback.gaussian_process import RewardModel
from shotpick_training.feedback.logged import LoggedRewards
from shotpick_training.scoring.paired import PairedTest, paired_test

_LATEST = 1500

Picks = Mapping[str, Sequence[Sequence[Example]]]
"""For "serving" and for "new", each query's examples in prompt order."""


@dataclass(frozen=True)
class Comparison:
    """How a retrained version did against the serving one."""

    rows: int
    agreement: dict[str, float]
    """How well the picks' outputs match the right answer, from 0 to 1."""
    predicted: dict[str, float] | None
    """The LLM's score, as a model of the logged scores predicts it; None if that is unreliable."""
    shots: dict[str, float]
    test: PairedTest
    """Of the new version against the serving one: on `predicted`, or else on `agreement`."""

    @property
    def worse(self) -> bool:
        return self.test.significant and not self.test.ahead


def compare(
    asked: Sequence[Example],
    weights: Sequence[float],
    picks: Picks,
    kind: str,
    predicted: Mapping[str, Sequence[float]] | None,
) -> Comparison:
    def means(scores: Mapping[str, Sequence[float]]) -> dict[str, float]:
        return {name: float(np.average(found, weights=weights)) for name, found in scores.items()}

    agreement = {name: _agreements(asked, shown, kind) for name, shown in picks.items()}
    judged = predicted or agreement
    return Comparison(
        len(asked),
        means(agreement),
        means(predicted) if predicted else None,
        {name: fmean(map(len, shown)) for name, shown in picks.items()},
        paired_test(*(np.multiply(judged[name], weights).tolist() for name in ("new", "serving"))),
    )


def predicted_scores(
    selector: Selector,
    logged: Sequence[Logged],
    asked: Sequence[Example],
    picks: Picks,
    kind: str,
    trust: float,
) -> dict[str, list[float]] | None:
    """Predict the LLM's score for each version's picks. Return None if the model fits badly."""
    logged, model = logged[-_LATEST:], selector.model
    prompts = [*(one.shown for one in logged), *(one for shown in picks.values() for one in shown)]
    shown = {example.content_hash: example for prompt in prompts for example in prompt}
    if not (logged and all(prompts[len(logged) :])):
        return None
    split = Split(list(shown.values()), [one.query for one in logged], list(asked))
    rows = TrainingRows(split, kind, model.template, model.counter, torch.device("cpu"))
    if not (log := LoggedRewards.of(logged, rows, shots := max(map(len, prompts)))):
        return None
    knn = KnnPolicy(model.encoder.dimension)
    pool = TrainingPool(rows, embed(rows, model.encoder, SILENT), knn, shots)
    if not (fit := RewardModel(pool, *log).checked()).trusted(trust):
        return None
    place = {content: row for row, content in enumerate(shown)}

    def scores(prompts: Sequence[Sequence[Example]]) -> list[float]:
        picked = [[place[example.content_hash] for example in reversed(one)] for one in prompts]
        sequences = torch.tensor([[*one, *[-1] * (shots - len(one))] for one in picked])
        return [float(score) for score in fit.model(rows.validation, sequences)]

    return {name: scores(prompts) for name, prompts in picks.items()}


def _agreements(
    asked: Sequence[Example], picks: Sequence[Sequence[Example]], kind: str
) -> list[float]:
    rows = [*asked, *(example for shown in picks for example in shown)]
    similarity = OutputSimilarity(rows, kind, torch.device("cpu"))
    places = torch.arange(len(asked), len(rows)).split([len(shown) for shown in picks])
    return [
        float(similarity(torch.tensor([query]), shown).mean().nan_to_num())
        for query, shown in enumerate(places)
    ]
