"""A kind of call: the fixed text, the schema and the tools that its calls share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from shotpick.schema.examples import Example
from shotpick.traffic.answers import written
from shotpick.traffic.outlines import MARK, Outline
from shotpick.values.tools import calls_of


class Fixed(NamedTuple):
    """Text that every call of a kind has."""

    skeleton: str = ""
    marks: tuple[str | None, ...] = ()
    """What must stand at each mark. None is a slot, where any name, number or date may."""

    def allows(self, marks: tuple[str | None, ...]) -> bool:
        return all(own in (None, other) for own, other in zip(self.marks, marks, strict=True))

    def text(self, values: Sequence[str]) -> str:
        """Write the text out with one call's masked values, and with `_` for each slot."""
        shown = ("_" if mark is None else v for mark, v in zip(self.marks, values, strict=False))
        return Outline(self.skeleton, (*shown,), self.marks).text()


class CallKind(NamedTuple):
    """How a kind of call is recognised."""

    frame: str
    system: Fixed
    before: Fixed = Fixed()
    """The user turn's template, up to the query."""
    after: Fixed = Fixed()

    def query_in(self, system: Outline, asked: Outline) -> str | None:
        """Cut the masked query out of a call with this frame. None if it is of another kind."""
        before, after, skeleton = self.before.skeleton, self.after.skeleton, asked.skeleton
        end = len(skeleton) - len(after)
        if not (
            system.skeleton == self.system.skeleton
            and end > len(before)
            and skeleton.startswith(before)
            and skeleton.endswith(after)
            and self.system.allows(system.marks)
            and self.before.allows(asked.marks[: before.count(MARK)])
            and self.after.allows(asked.marks[len(asked.marks) - after.count(MARK) :])
        ):
            return None
        return asked.text(len(before), end).strip() or None

    @property
    def template_size(self) -> int:
        return len(self.before.skeleton) + len(self.after.skeleton)


class Certificate(BaseModel):
    """The confidence from which a pool's predictions may stand in for the LLM's answers."""

    threshold: float | None
    """None if nothing can be skipped."""
    calls: int
    """How many held-back calls it was made on."""
    skipped: int = 0
    agreed: int = 0
    pool: int
    """A fingerprint of the examples that it holds for."""


class Learned(BaseModel):
    """What a bundle from `shotpick learn` knows about its kind of call. It is in the manifest."""

    id: str
    """New for each `learn`. Checks are counted under it."""
    kind: CallKind
    narrower: list[CallKind] = []
    """Other kinds whose calls would also fit `kind`."""
    most_lines: int
    """Of a recorded query. More may be an instruction that was added since."""
    key: str
    """Of the tags."""
    namespace: str
    model: str
    """The LLM whose answers it learned."""
    answer_schema: dict[str, Any] | None
    field: str | None
    """The answer's only field, if its examples' outputs are that field's values."""
    system: str
    template: tuple[str, str]
    """What stands before and after the query. Like `system`, it is masked, and serves `eval`."""
    tokens: tuple[float, float] | None
    """The mean input and output of a recorded call."""
    agreement: float
    certificate: Certificate | None = None
    """None if a label does not decide the whole answer, so that no call is ever skipped."""

    def query_in(self, system: Outline, asked: Outline) -> str | None:
        """Cut the masked query out of a call with this frame. None if it is of another kind."""
        query = self.kind.query_in(system, asked)
        if not query or any(other.query_in(system, asked) for other in self.narrower):
            return None
        return query if query.count("\n") < self.most_lines else None

    def as_called(self, example: Example, before: str, after: str) -> Example:
        """Write an example as a call of this kind: within its template, and with its JSON."""
        output = example.output if calls_of(example.output) else written(example.output, self.field)
        return example.model_copy(
            update={"input": f"{before}{example.input}{after}", "output": output}
        )
