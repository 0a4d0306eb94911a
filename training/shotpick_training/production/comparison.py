"""Comparing two versions on past queries, with no LLM."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch

from shotpick import Example, Selection
from shotpick_training.data.output_similarity import OutputSimilarity
from shotpick_training.scoring.paired import PairedTest, paired_test


@dataclass(frozen=True)
class Comparison:
    """`agreement` is how well the picks' outputs match the right answer, from 0 to 1."""

    rows: int
    agreement: dict[str, float]
    shots: dict[str, float]
    test: PairedTest
    """Of the new version against the serving one."""

    @property
    def worse(self) -> bool:
        return self.test.significant and not self.test.ahead


def compare(
    asked: Sequence[Example],
    weights: Sequence[float],
    serving: Sequence[Selection],
    new: Sequence[Selection],
    kind: str,
) -> Comparison:
    both = {"serving": serving, "new": new}
    scores = {name: _agreements(asked, selections, kind) for name, selections in both.items()}
    return Comparison(
        len(asked),
        {name: float(np.average(found, weights=weights)) for name, found in scores.items()},
        {name: fmean(len(s.demonstrations) for s in found) for name, found in both.items()},
        paired_test(*(np.multiply(scores[name], weights).tolist() for name in ("new", "serving"))),
    )


def _agreements(
    asked: Sequence[Example], selections: Sequence[Selection], kind: str
) -> list[float]:
    picks = [
        [Example(input=d.input, output=d.output) for d in selection.demonstrations if not d.pinned]
        for selection in selections
    ]
    rows = [*asked, *(example for shown in picks for example in shown)]
    similarity = OutputSimilarity(rows, kind, torch.device("cpu"))
    places = torch.arange(len(asked), len(rows)).split([len(shown) for shown in picks])
    return [
        float(similarity(torch.tensor([query]), shown).mean().nan_to_num())
        for query, shown in enumerate(places)
    ]
