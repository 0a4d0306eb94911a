"""The four kinds of evidence against an example, and their ranking."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from statistics import fmean, pstdev
from typing import Any, Literal

import faiss
import numpy as np
from pydantic import BaseModel, Field

from shotpick.audit.odd_outputs import odd_outputs
from shotpick.errors import DataError, expect
from shotpick.runtime.arrays import Floats, Ints
from shotpick.schema.examples import Example, is_none
from shotpick.schema.outcome import Outcome
from shotpick.selecting.parts import pieces
from shotpick.selector import Selector
from shotpick.values import as_text, fingerprint

MOST_EXAMPLES = 100_000
_FEWEST_TO_COMPARE = 10
_WORTH_A_LOOK = 0.45
_CONFLICT, _DUPLICATE = 0.5, 0.3  # The suspicion that each gives.
_NEAR_COSINE, _NEAR_WORDS = 0.97, 0.7
_COMPARED_AT_ONCE = 4096
_FEWEST_OUTCOMES, _STANDARD_ERRORS = 5, 3.0


class Reason(BaseModel):
    """One piece of evidence against an example."""

    kind: Literal["odd_output", "conflict", "near_duplicate", "low_outcomes"]
    text: str
    suspicion: float
    others: list[str] = Field(default=[], description="The ids of the examples that it involves.")
    suggested: Any = Field(default=None, exclude_if=is_none, description="A likelier output.")


class Finding(BaseModel):
    """An example that is worth a look."""

    example: Example
    suspicion: float = Field(description="From 0 to 1. It ranks, and is no probability.")
    reasons: list[Reason]


Evidence = Iterator[tuple[int, Reason]]


def audit(selector: Selector, outcomes: Iterable[Outcome] = ()) -> list[Finding]:
    """Rank the examples that are probably wrong or harmful, the most suspect first.

    Args:
        selector: Whose pool to check, of up to 100,000 examples.
        outcomes: From a server that records, to find examples after which answers were bad.
    """
    expect("selector", selector, Selector)
    if len(selector.pool) > MOST_EXAMPLES:
        raise DataError(f"an audit takes up to {MOST_EXAMPLES:,} examples; audit a part at a time")
    examples = list(selector.pool)
    evidence = [*_conflicts(examples), *_low_outcomes(examples, list(outcomes))]
    if len(examples) > 1:
        vectors = selector.pool.vectors(np.flatnonzero(selector.pool.alive))
        evidence += [*_near_duplicates(examples, vectors), *_odd(examples, vectors)]
    reasons = defaultdict(list)
    for row, reason in sorted(evidence, key=lambda pair: -pair[1].suspicion):
        reasons[row].append(reason)
    findings = [
        Finding(
            example=examples[row],
            suspicion=round(1 - math.prod(1 - reason.suspicion for reason in found), 4),
            reasons=found,
        )
        for row, found in reasons.items()
    ]
    return sorted(findings, key=lambda finding: (-finding.suspicion, finding.example.id))


def _odd(examples: Sequence[Example], vectors: Floats) -> Evidence:
    if len(examples) < _FEWEST_TO_COMPARE:
        return
    found = odd_outputs(vectors, [as_text(e.input) for e in examples], [e.output for e in examples])
    for row, (suspicion, likelier) in enumerate(found):
        if suspicion >= _WORTH_A_LOOK and not examples[row].choices:
            text = "its output is unusual for such an input"
            if likelier is not None:
                text = f"similar inputs have the output {as_text(likelier)!r}"
            yield row, Reason(kind="odd_output", text=text, suspicion=suspicion, suggested=likelier)


def _conflicts(examples: Sequence[Example]) -> Evidence:
    asking = defaultdict(list)
    for row, example in enumerate(examples):
        asking[example.question_hash].append(row)
    for rows in asking.values():
        answers = {examples[row].content_hash: examples[row].id for row in rows}
        for row in rows if len(answers) > 1 else ():
            own = examples[row].content_hash
            others = [*islice((name for content, name in answers.items() if content != own), 5)]
            text = f"the same question has another answer in {others[0]!r}"
            yield row, Reason(kind="conflict", text=text, suspicion=_CONFLICT, others=others)


def _near_duplicates(examples: Sequence[Example], vectors: Floats) -> Evidence:
    """Find examples that nearly repeat an earlier one with the same output.

    Words must agree too, since a tuned encoder draws all of one label's inputs together.
    """
    answering = defaultdict(list)
    for row, example in enumerate(examples):
        answering[fingerprint(example.output)].append(row)
    for rows in (rows for rows in answering.values() if len(rows) > 1):
        cosines, nearest = _two_nearest(vectors[rows])
        for own, place in np.argwhere(cosines >= _NEAR_COSINE).tolist():
            row, earlier = rows[own], rows[nearest[own, place]]
            a, b = ({*pieces(as_text(examples[i].input).casefold())} for i in (row, earlier))
            if earlier < row and len(a & b) >= _NEAR_WORDS * len(a | b):
                other = examples[earlier].id
                text = f"it nearly repeats {other!r}"
                yield (
                    row,
                    Reason(kind="near_duplicate", text=text, suspicion=_DUPLICATE, others=[other]),
                )


def _two_nearest(vectors: Floats) -> tuple[Floats, Ints]:
    """Find each vector's two nearest. Many are first sorted into blocks of similar ones."""
    if len(vectors) <= _COMPARED_AT_ONCE:
        cosines, rows = faiss.knn(vectors, vectors, 2, faiss.METRIC_INNER_PRODUCT)
        return cosines, rows
    centred = vectors - vectors.mean(0)
    order = np.argsort(centred @ centred[np.vecdot(centred, centred).argmax()], kind="stable")
    cosines, rows = np.empty((len(order), 2), np.float32), np.empty((len(order), 2), np.int64)
    for half in map(np.sort, np.array_split(order, 2)):
        cosines[half], found = _two_nearest(vectors[half])
        rows[half] = half[found]
    return cosines, rows


def _low_outcomes(examples: Sequence[Example], outcomes: Sequence[Outcome]) -> Evidence:
    scores, when_shown = [outcome.score for outcome in outcomes], defaultdict(list)
    if not (scores and (spread := pstdev(scores))):
        return
    for outcome in outcomes:
        for name in outcome.shown:
            when_shown[name].append(outcome.score)
    usual = fmean(scores)
    for row, example in enumerate(examples):
        if len(own := when_shown.get(example.id, ())) < _FEWEST_OUTCOMES:
            continue
        if (errors := (usual - fmean(own)) * len(own) ** 0.5 / spread) >= _STANDARD_ERRORS:
            text = (
                f"{len(own)} answers after it scored {fmean(own):.2f}, against {usual:.2f} for all"
            )
            suspicion = errors / (errors + _STANDARD_ERRORS)
            yield row, Reason(kind="low_outcomes", text=text, suspicion=suspicion)
