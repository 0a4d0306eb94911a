"""Examples that feedback suggests. None enters a pool until someone accepts it."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from shotpick import Example, Request, Selector
from shotpick.pool import Pool
from shotpick.pool.segment import CONTENT, QUERY
from shotpick.schema.outcome import Outcome

_LISTED = 5


class Proposal(BaseModel):
    id: str
    kind: Literal["correction", "novel"]
    example: Example
    score: float
    duplicate_of: list[str] = Field(default=[], description="Equal examples of the pool.")
    conflicts_with: list[str] = Field(default=[], description="Those with another answer.")
    repeats: str | None = Field(
        default=None, description="An earlier, equal proposal on this page."
    )
    disputed: bool = Field(default=False, description="One on this page has another answer.")


def propose(
    outcome: Outcome, example: Example, selector: Selector, least: float
) -> Proposal | None:
    """A correction always; a good answer if its nearest example is `least` away. It embeds."""
    kind: Literal["correction", "novel"] = "novel" if outcome.correction is None else "correction"
    if kind == "novel":
        question = Request.about(example, max_shots=1).model_copy(update={"exclude_query": False})
        distance = selector.as_knn.run([question])[0].pool_distance
        if distance is not None and distance < least:
            return None
    return Proposal(id=outcome.selection_id, kind=kind, example=example, score=outcome.score)


def marked(rows: Iterable[str], pool: Pool) -> list[Proposal]:
    """Stored proposals, compared with each other and with the pool as it now is."""
    proposals = [Proposal.model_validate_json(row) for row in rows]
    answers: dict[int, dict[int, str]] = {}
    for proposal in proposals:
        example = proposal.example
        first = answers.setdefault(example.question_hash, {}).setdefault(
            example.content_hash, proposal.id
        )
        proposal.repeats = None if first == proposal.id else first
    for proposal in proposals:
        asked, content = proposal.example.question_hash, proposal.example.content_hash
        proposal.disputed = len(answers[asked]) > 1
        for row in np.flatnonzero((pool.facts[QUERY] == asked) & pool.alive)[:_LISTED].tolist():
            equal = pool.facts[CONTENT, row] == content
            (proposal.duplicate_of if equal else proposal.conflicts_with).append(
                pool.example(row).id
            )
    return proposals
