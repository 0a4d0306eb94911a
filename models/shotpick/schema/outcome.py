"""A recorded selection with its feedback: a line of `GET .../outcomes/export`."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from shotpick.errors import DataError
from shotpick.limits import MAX_ANSWER_BYTES
from shotpick.schema.examples import Example, is_none
from shotpick.values import Checked, Text, at_most_bytes, few_fields

FORMAT = 2
"""Outcomes of format 1 were masked by patterns alone, and are masked again as they are read."""
GOOD = 0.8
"""From this score on, an answer counts as right."""


class Feedback(BaseModel):
    """How well the LLM answered with one selection."""

    model_config = ConfigDict(extra="forbid", strict=True)

    selection_id: Text = Field(max_length=1024)
    score: float = Field(ge=0, le=1, description="1 is right, and 0 is wrong.")
    answer: Annotated[Any, Checked] = Field(default=None, description="What the LLM said.")
    correction: Annotated[Any, Checked] = Field(default=None, description="What it should have.")

    _few_fields = model_validator(mode="before")(few_fields)
    _small = field_validator("answer", "correction")(at_most_bytes(MAX_ANSWER_BYTES))


class ReplyUsage(BaseModel):
    """The tokens of one reply, as the provider reported them."""

    input_tokens: int = Field(default=0, ge=0, le=10**9)
    cached_tokens: int = Field(default=0, ge=0, le=10**9)
    """The part of the input that it had cached."""
    output_tokens: int = Field(default=0, ge=0, le=10**9)
    cache_write_tokens: int = Field(default=0, ge=0, le=10**9, exclude_if=lambda count: not count)
    """The part of the input that it wrote to its cache."""


class Outcome(BaseModel):
    """A selection together with its feedback.

    Without a `question`, the selection's record had been dropped.
    """

    format: int = FORMAT
    selection_id: str
    version: str
    time: float
    """Of the selection, in seconds since 1970."""
    question: dict[str, Any] | None = None
    """The fields of an example, but for its output."""
    shown: list[str] = []
    """Ids, in prompt order, without the pinned examples."""
    score: float
    answer: Any = None
    correction: Any = None
    dismissed: bool = False
    """A reviewer turned down the example that it proposed."""
    accepted: list[str] = []
    """The ids under which a reviewer put that example into the pool."""
    deciding_until: float | None = Field(default=None, exclude_if=is_none)
    """While an acceptance is under way, no other decision is taken."""
    usage: ReplyUsage | None = Field(default=None, exclude_if=is_none)
    """Known for a selection that the gateway made."""

    @model_validator(mode="after")
    def _readable(self) -> "Outcome":
        if self.format > FORMAT:
            raise DataError(f"an outcome has format {self.format}; upgrade Shotpick")
        return self

    def taught(self) -> Example | None:
        """Return the question with its right answer, where that is known."""
        right = self.correction
        if right is None and self.score >= GOOD:
            right = self.answer
        if self.dismissed or not self.question or right is None:
            return None
        return Example(**self.question, output=right)
