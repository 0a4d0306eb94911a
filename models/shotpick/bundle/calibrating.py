"""Calibrates a new bundle's predictions, on rows that its policy never learned from."""

from collections.abc import Sequence

import numpy as np

from shotpick.choosing.chooser import Chooser
from shotpick.choosing.queries import EmbeddedQuery
from shotpick.model import LoadedModel
from shotpick.pool import Pool
from shotpick.pool.segment import OUTPUT
from shotpick.predicting.calibration import Calibration, Kind, Signs
from shotpick.predicting.predictor import Predictor, called
from shotpick.prompts.embedding import embedded_example
from shotpick.prompts.template import Template
from shotpick.schema.examples import Example
from shotpick.schema.kinds import infer_kind
from shotpick.schema.request import Request
from shotpick.values import as_text, fingerprint
from shotpick.values.tools import called_names

_ROWS = 1000
_FEWEST = 5


def calibrated(
    model: LoadedModel, pool: Pool, unseen: Sequence[Example] | None, task: str | None
) -> Calibration | None:
    """Fit a calibration. Return None for a task whose answers cannot be predicted.

    Without `unseen` rows, the pool's own serve, each with itself left out.
    """
    size = len(pool.alive)
    rows = np.sort(np.random.default_rng(0).choice(size, min(size, _ROWS), replace=False))
    sample = [pool.example(row) for row in rows.tolist()]
    if size < _FEWEST or not (kind := _kind(model.template, pool, sample, task)):
        return None
    examples = unseen[:_ROWS] if unseen else sample
    vectors = model.inputs(examples) if unseen else pool.vectors(rows)
    texts = [embedded_example(model.template, example) for example in examples]
    requests, chooser = [*map(Request.about, examples)], Chooser(model, pool, 1)
    queries = [*map(EmbeddedQuery, texts, vectors)]
    tools, none = [*map(chooser.tools, requests, queries)], [None] * len(requests)
    rankings = Predictor(Calibration(kind), chooser).rankings(requests, queries, tools, none)
    signs, right, known = [], [], []
    outputs = {*np.unique(pool.facts[OUTPUT]).tolist()} if kind == "label" else None
    for example, ranking in zip(examples, rankings, strict=True):
        if ranking:
            signs.append(Signs(ranking.chances[0], ranking.nearness))
            right.append(as_text(ranking.outputs[0]) == as_text(predictable(example, kind)))
            known.append(outputs is None or fingerprint(example.output) in outputs)
    return Calibration.fitted(kind, signs, right, known) if signs else None


def predictable(example: Example, kind: Kind) -> object:
    """Return the output that a right prediction would have."""
    return called(called_names(example.output)) if kind == "tools" else example.output


def _kind(template: Template, pool: Pool, sample: list[Example], task: str | None) -> Kind | None:
    if template.tools:
        return "tools"
    task = "label" if template.labels else task or infer_kind(sample, pool.facts[OUTPUT])
    return "label" if task == "label" else "choice" if task == "choice" else None
