"""The changes that callers can ask for, each worked out against the pool as it stands."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from fastapi import HTTPException
from pydantic import ValidationError

from shotpick import DataError, Example, Template
from shotpick.errors import first_problem
from shotpick.limits import MAX_METADATA_BYTES
from shotpick.pool import Pool
from shotpick.pool.replacing import (
    describe_other_answers,
    in_scope,
    other_answers,
    rivals_of,
    with_free_id,
)
from shotpick.pool.segment import CONTENT
from shotpick.prompts.checks import example_misfit
from shotpick.values import at_most_bytes
from shotpick.values.images import decode
from shotpick_service.errors import invalid
from shotpick_service.web.schemas import Amendment, Edited, Upsert

_COMPARED = 20


class Target(NamedTuple):
    """The pool that a change is for."""

    own: Pool
    """The examples that it may remove."""
    visible: Pool
    """For a namespace, those with the shared ones that they do not hide."""
    template: Template


@dataclass(frozen=True)
class Change:
    """What a request would add to a pool and remove from it."""

    ids: list[str]
    """Of the examples that the caller named."""
    add: list[Example] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    """The ids of other answers that it takes the place of."""
    warning: str | None = None
    known: list[str] = field(default_factory=list)
    """The ids of added examples whose like the pool had already."""

    def report(self, revision: int, undo: Upsert | None) -> Edited:
        return Edited(
            ids=self.ids,
            pool_revision=revision,
            replaced=self.replaced or None,
            warnings=[self.warning] if self.warning else None,
            duplicates=self.known or None,
            undo=undo,
        )


Plan = Callable[[Target], Change]


def upsert(body: Upsert, target: Target) -> Change:
    """Add or overwrite examples by id, remove others, and perhaps replace other answers."""
    first: dict[str, Example] = {}
    template = target.template
    given = body.examples
    if not body.overwrite:
        given = [with_free_id(target.visible, example) for example in given]
    for i, example in enumerate(given):
        template = template.fitted(example) if template.fields is None else template
        check_fit(example, template, "examples", i)
        if first.setdefault(example.id, example) != example:
            raise invalid(["examples", i, "id"], "is used by a different example in this request")
    ids, add = [example.id for example in given], list(first.values())
    known = [example.id for example in add if _is_there(target.visible, example)]
    remove = [name for name in dict.fromkeys(body.remove) if target.own.get(name)]
    if not body.replace_answers:
        others = other_answers(target.visible, add, remove)
        hint = f'{describe_other_answers(others)}; send "replace_answers": true to replace'
        return Change(ids, add, remove, warning=hint if others else None, known=known)
    rivals, answers = rivals_of(target.visible, add, remove), {e.question_hash: e for e in add}
    # A namespace cannot remove a shared example, so it hides it under a mended copy.
    shared = [old for old in rivals.replaced if not target.own.get(old.id)]
    hiding = [_answering(old, answers[old.question_hash]) for old in shared]
    own = [old.id for old in rivals.replaced if target.own.get(old.id)]
    return Change(
        ids, [*rivals.narrowed, *hiding, *add], [*remove, *own], rivals.ids, _kept(rivals.kept)
    )


def update(name: str, amendment: Amendment, target: Target) -> Change:
    """Change some fields of one example, and leave the others exactly as they are."""
    example = amended(existing(target.own, name), amendment)
    check_fit(example, target.template)
    return Change([name], [example])


def remove(name: str, target: Target) -> Change:
    return Change([existing(target.own, name).id], remove=[name])


def correct(example: Example, target: Target) -> Change:
    """Give a question this answer, within the scope of the example's metadata.

    An example that has another answer there is mended, and keeps its id and its metadata.
    """
    if problem := example_misfit(target.template, example):
        raise HTTPException(409, f"it no longer fits the pool: {' '.join(problem)}")
    pool, rivals = target.visible, rivals_of(target.visible, [example])
    mended = [_answering(old, example) for old in rivals.replaced]
    same = np.flatnonzero((pool.facts[CONTENT] == example.content_hash) & pool.alive).tolist()
    equal = [e.id for e in map(pool.example, same) if in_scope(e, example.metadata)]
    if not (mended or equal):
        further = rivals.narrowed[0].metadata if rivals.narrowed else {}
        free = with_free_id(pool, example)
        mended = [free.model_copy(update={"metadata": further | example.metadata})]
    ids = [e.id for e in mended] or equal[:1]
    return Change(ids, [*rivals.narrowed, *mended], [], rivals.ids, _kept(rivals.kept))


def amended(example: Example, amendment: Amendment, **more: Any) -> Example:
    """Overwrite the fields that were sent. Named fields of an input are overwritten one by one."""
    sent = {name: getattr(amendment, name) for name in amendment.model_fields_set}
    sent = {name: value for name, value in sent.items() if not name.startswith("expected_")}
    if isinstance(example.input, dict) and isinstance(sent.get("input"), dict):
        sent["input"] = example.input | sent["input"]
    try:
        return Example.model_validate(vars(example) | sent | more)
    except ValidationError as error:
        name, problem = first_problem(error)
        raise invalid([name] if name else [], problem) from None


def check_fit(example: Example, template: Template, *location: str | int) -> None:
    """Answer 422 unless every replica can use this example, for good."""
    if problem := example_misfit(template, example):
        raise invalid([*location, problem[0]], problem[1])
    try:
        at_most_bytes(MAX_METADATA_BYTES)(example.metadata)
    except ValueError as error:
        raise invalid([*location, "metadata"], str(error)) from None
    try:
        if example.image:
            decode(example.image)
    except DataError as error:
        raise invalid([*location, "image"], str(error)) from None


def existing(pool: Pool, name: str) -> Example:
    if example := pool.get(name):
        return example
    raise HTTPException(404, f"there is no example with the id {name!r}; it may have been removed")


def _is_there(pool: Pool, example: Example) -> bool:
    same = np.flatnonzero((pool.facts[CONTENT] == example.content_hash) & pool.alive).tolist()
    return any(pool.example(row).metadata == example.metadata for row in same[:_COMPARED])


def _answering(old: Example, new: Example) -> Example:
    return old.model_copy(update={"output": new.output})


def _kept(ids: list[str]) -> str | None:
    return f"{describe_other_answers(ids)}, whose metadata differs" if ids else None
