"""Examples that feedback suggests. None enters a pool until someone accepts it."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, computed_field

from shotpick import Example, Request, Selector
from shotpick.pool import Pool
from shotpick.pool.replacing import rivals_of
from shotpick.pool.segment import CONTENT
from shotpick.schema.outcome import FORMAT, Outcome
from shotpick.values import fingerprint

_LISTED = 5


class Proposal(BaseModel):
    """An example that feedback suggests, and that waits for a person's decision."""

    format: int = FORMAT
    id: str
    kind: Literal["correction", "novel"]
    example: Example
    score: float
    duplicate_of: list[str] = Field(default=[], description="Equal examples of the pool.")
    conflicts_with: list[str] = Field(default=[], description="Those with another answer.")
    replaces: list[Example] = Field(default=[], description="Those that accepting it changes.")
    repeats: str | None = Field(
        default=None, description="An earlier, equal proposal on this page."
    )
    disputed: bool = Field(default=False, description="One on this page has another answer.")

    @classmethod
    def of(cls, outcome: Outcome, example: Example) -> "Proposal":
        kind: Literal["correction", "novel"] = (
            "novel" if outcome.correction is None else "correction"
        )
        return cls(id=outcome.selection_id, kind=kind, example=example, score=outcome.score)

    @computed_field(description="Changes with its example. Send it as expected_content.")  # type: ignore[prop-decorator]
    @property
    def content(self) -> str:
        return self.example.derived_id

    @property
    def size(self) -> int:
        return sum(example.size for example in [self.example, *self.replaces])


def propose(
    outcome: Outcome, example: Example, selector: Selector, least: float
) -> Proposal | None:
    """Propose any correction, and a good answer whose nearest example is at least `least` away."""
    if outcome.correction is None:
        question = Request.about(example, max_shots=1).model_copy(update={"exclude_query": False})
        distance = selector.as_knn.run([question])[0].pool_distance
        if distance is not None and distance < least:
            return None
    return Proposal.of(outcome, example)


def compared(rows: Iterable[str], pool: Pool) -> Iterator[Proposal]:
    """Compare stored proposals with each other, and with the pool as it now is."""
    proposals = [Proposal.model_validate_json(row) for row in rows]
    answers: dict[object, dict[int, str]] = {}
    for proposal in proposals:
        own = answers.setdefault(_asked(proposal.example), {})
        first = own.setdefault(proposal.example.content_hash, proposal.id)
        proposal.repeats = None if first == proposal.id else first
    for proposal in proposals:
        example = proposal.example
        rivals = rivals_of(pool, [example])
        same = np.flatnonzero((pool.facts[CONTENT] == example.content_hash) & pool.alive)
        proposal.disputed = len(answers[_asked(example)]) > 1
        proposal.duplicate_of = [pool.example(row).id for row in same[:_LISTED].tolist()]
        proposal.conflicts_with = [*rivals.ids, *rivals.kept][:_LISTED]
        proposal.replaces = [old for name in rivals.ids[:_LISTED] if (old := pool.get(name))]
        yield proposal


def _asked(example: Example) -> object:
    return example.question_hash, fingerprint(example.metadata)
