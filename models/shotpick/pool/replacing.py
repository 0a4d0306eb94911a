"""Deciding which examples a new answer takes the place of.

One question may rightly have several answers, such as one for each region. So a new answer
replaces only those within the scope that its own metadata names.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shotpick.pool.pool import Pool
from shotpick.pool.segment import CONTENT, QUERY, matching_tags, tag
from shotpick.schema.examples import Example
from shotpick.values import fingerprint


@dataclass
class Rivals:
    """The examples of a pool that give another answer to a question, by what becomes of them."""

    replaced: list[Example] = field(default_factory=list)
    narrowed: list[Example] = field(default_factory=list)
    """They also serve values outside the scope. Each is given here with only those left."""
    kept: list[str] = field(default_factory=list)
    """The ids of those outside the scope."""

    @property
    def ids(self) -> list[str]:
        """Those of the examples that change."""
        return [example.id for example in [*self.replaced, *self.narrowed]]


def other_answers(pool: Pool, examples: Sequence[Example], going: Iterable[str] = ()) -> list[str]:
    """List the ids that would stay in the pool with another answer to one of these questions."""
    return [pool.example(row).id for row in _rival_rows(pool, examples, going)]


def rivals_of(pool: Pool, examples: Sequence[Example], going: Iterable[str] = ()) -> Rivals:
    """Sort the other answers to these questions into those that are replaced and those that stay.

    An answer is in scope if a filter for the new example's metadata finds it. Where such answers
    differ in further metadata, the scope does not say which is meant, so only those with no
    further metadata are replaced.
    """
    asking = defaultdict(list)
    for row in _rival_rows(pool, examples, going):
        asking[int(pool.facts[QUERY, row])].append(pool.example(row))
    found = Rivals()
    for example in examples:
        others, scope = asking[example.question_hash], example.metadata
        groups = defaultdict(list)
        for other in others:
            if in_scope(other, scope):
                further = {k: value for k, value in other.metadata.items() if k not in scope}
                groups[fingerprint(further)].append(other)
        meant = next(iter(groups.values())) if len(groups) == 1 else groups[fingerprint({})]
        left = {other.id: other for other in others}
        for other in meant:
            outside = {k: v for k in scope if (v := _outside(k, other.metadata[k], scope[k]))}
            if not outside:
                found.replaced.append(left.pop(other.id))
            elif len(outside) == 1:  # With more, what is left cannot be written as one example.
                metadata = left.pop(other.id).metadata | outside
                found.narrowed.append(other.model_copy(update={"metadata": metadata}))
        asking[example.question_hash] = list(left.values())
    found.kept = [other.id for others in asking.values() for other in others]
    return found


def in_scope(example: Example, scope: dict[str, Any]) -> bool:
    """Tell whether a filter for `scope` finds this example."""
    own = example.metadata
    return all(
        key in own and (own[key] == value or _outside(key, own[key], value) != _listed(own[key]))
        for key, value in scope.items()
    )


def describe_other_answers(ids: Sequence[str]) -> str:
    return f"the pool keeps other answers to the same questions, in the examples {list(ids[:10])}"


def _rival_rows(pool: Pool, examples: Sequence[Example], going: Iterable[str]) -> list[int]:
    rival = np.isin(pool.facts[QUERY], [example.question_hash for example in examples]) & pool.alive
    rival[pool.rows_of([*going, *(example.id for example in examples)])] = False
    rows = np.flatnonzero(rival)
    agreeing = np.isin(pool.facts[CONTENT, rows], [example.content_hash for example in examples])
    return [int(row) for row in rows[~agreeing]]


def _outside(key: str, own: Any, wanted: Any) -> list[Any]:
    """List the values of `own` that a filter for `wanted` does not find."""
    marks = {mark for value in _listed(wanted) for mark in matching_tags(key, value)}
    return [value for value in _listed(own) if tag(key, value) not in marks]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def with_free_id(pool: Pool, example: Example) -> Example:
    """Give an example another id if its own was derived, and now belongs to other content.

    That happens when an example is added, edited, and then added again as it first was.
    """
    if example.id != (derived := example.derived_id):
        return example
    name, number = derived, 1
    while (held := pool.get(name)) and held.derived_id != derived:
        name = f"{derived}-{(number := number + 1)}"
    return example.model_copy(update={"id": name})
