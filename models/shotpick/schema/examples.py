"""An example: one input with the output that the LLM should give for it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    field_validator,
    model_validator,
)
from pydantic_core import to_json

from shotpick.conversations.turns import Message, Turns, unanswered
from shotpick.errors import DataError
from shotpick.limits import MAX_CONTEXT_CHARS, MAX_EXAMPLE_CHARS, MAX_ID_CHARS, MAX_LIST_ITEMS
from shotpick.values import (
    Checked,
    Text,
    as_text,
    check_json,
    digest,
    few_fields,
    fingerprint,
)
from shotpick.values.images import Base64Image
from shotpick.values.tools import Tool, as_tools

_Model = TypeVar("_Model", bound=BaseModel)
ACCEPTED = "accepted_answers"
"""The metadata key for a list of answers of which any one is right."""


def _check_tools(value: Any) -> list[Tool]:
    try:
        return [*as_tools(value)]
    except DataError as error:
        raise ValueError(str(error)) from None


def _check_input(value: Any) -> Any:
    if not isinstance(value, str | dict):
        raise ValueError("must be text or an object of named fields")
    if not (value.strip() if isinstance(value, str) else value):
        raise ValueError("is empty")
    return check_json(value)


def is_none(value: object) -> bool:
    """Tell whether a field is absent, so that pydantic leaves it out of the JSON."""
    return value is None


Input = Annotated[
    str | dict[str, Any],
    PlainValidator(_check_input, json_schema_input_type=str | dict[str, Any]),
]
Tools = Annotated[list[Tool], PlainValidator(_check_tools, json_schema_input_type=list[Tool])]
Choices = Annotated[list[Text], Field(min_length=1, max_length=MAX_LIST_ITEMS, fail_fast=True)]


class Example(BaseModel):
    """One row of a pool. Without an `id`, it gets one derived from everything else it holds."""

    model_config = ConfigDict(extra="forbid", strict=True)

    id: Text = Field(default="", max_length=MAX_ID_CHARS)
    input: Input
    output: Annotated[Any, Checked]
    choices: Choices | None = Field(default=None, exclude_if=is_none)
    image: Base64Image | None = Field(default=None, exclude_if=is_none, repr=False)
    """Base64. Python code may also give bytes or a `Path`."""
    metadata: Annotated[dict[str, Any], Checked] = Field(default_factory=dict)
    history: Turns | None = Field(default=None, exclude_if=is_none)
    """The turns before the input, as OpenAI chat messages."""
    steps: Turns | None = Field(default=None, exclude_if=is_none)
    """Calls and their results between the input and the output."""

    tools: Tools | None = Field(default=None, exclude_if=is_none)
    """The schemas of tools that it calls and that the bundle lacks."""
    context: Text | None = Field(default=None, exclude_if=is_none, max_length=MAX_CONTEXT_CHARS)
    """What the input is about, such as a schema. A prompt shows each distinct one once."""

    _few_fields = model_validator(mode="before")(few_fields)

    @field_validator("id", mode="before")
    @classmethod
    def _id_as_text(cls, value: Any) -> Any:
        if isinstance(value, float) and value.is_integer():  # As pandas writes a column with gaps.
            value = int(value)
        return "" if value is None else str(value) if type(value) in (int, float) else value

    @field_validator("metadata", mode="before")
    @classmethod
    def _null_metadata(cls, value: Any) -> Any:
        return {} if value is None else value

    @model_validator(mode="after")
    def _complete(self) -> Self:
        size = len(as_text(self.input)) + len(as_text(self.output))
        size += sum(map(len, self.choices or ())) + len(self.context or "")
        size += len(as_text(self.turns_around)) if self.history or self.steps else 0
        if size > MAX_EXAMPLE_CHARS:
            raise ValueError(f"has {size:,} characters; the limit is {MAX_EXAMPLE_CHARS:,}")
        for turns in (self.history, self.steps):
            if problem := turns and unanswered(turns):
                raise ValueError(problem)
        if not self.id:
            self.id = self.derived_id
        return self

    @property
    def derived_id(self) -> str:
        """The id that it gets if it is given none."""
        return digest([*self._content, self.metadata], 8).hex()

    @property
    def size(self) -> int:
        """The bytes that it takes as JSON."""
        return len(to_json(vars(self)))

    @property
    def question_hash(self) -> int:
        turns = self.turns_around
        return query_fingerprint(self.input, self.choices, self.image, turns, self.context)

    @property
    def turns_around(self) -> list[Message]:
        return [*(self.history or ()), *(self.steps or ())]

    @property
    def conversation(self) -> list[Message] | None:
        """Its question as chat messages, if it has more than the one turn."""
        return self.turns if self.turns_around else None

    @property
    def turns(self) -> list[Message]:
        """Its question as chat messages, even if that is only one."""
        asked = {"role": "user", "content": as_text(self.input)}
        return [*(self.history or ()), asked, *(self.steps or ())]

    @property
    def content_hash(self) -> int:
        """A hash that is equal for examples that look the same in a prompt."""
        return fingerprint(self._content)

    @property
    def _content(self) -> list[Any]:
        return [
            self.input,
            self.output,
            self.choices,
            *filter(None, [self.image, self.turns_around, self.context]),
        ]


_ABSENT = dict.fromkeys(Example.model_fields)
_set = object.__setattr__


def trusted(kind: type[_Model], defaults: dict[str, Any], fields: dict[str, Any]) -> _Model:
    """Build a model without validation, as unpickling does. `model_construct` is much slower."""
    model = kind.__new__(kind)
    _set(model, "__dict__", defaults | fields)
    _set(model, "__pydantic_fields_set__", {*fields})
    _set(model, "__pydantic_extra__", None)
    _set(model, "__pydantic_private__", None)
    return model


def trusted_example(fields: dict[str, Any]) -> Example:
    """Build an example that was validated before it was stored."""
    return trusted(Example, _ABSENT, fields)


def conversation_of(example_id: str) -> str:
    """Name the conversation that a log's example is from. Its ids are `NAME#1` and so on."""
    name, _, number = example_id.rpartition("#")
    return name if name and number.isdecimal() else example_id


def query_fingerprint(
    value: Input,
    choices: list[str] | None,
    image: str | None,
    turns: Sequence[Message] = (),
    context: str | None = None,
) -> int:
    """Hash a question. An example and a query that ask the same thing get the same hash."""
    return fingerprint([value, choices, *filter(None, [image, turns, context])])


class Identities:
    """The ids seen so far."""

    def __init__(self) -> None:
        self._seen: dict[str, int] = {}

    def is_new(self, example: Example) -> bool:
        """Tell whether an example is new, and no exact repeat. Refuse another under a known id."""
        content = fingerprint([example.content_hash, example.metadata])
        known = example.id in self._seen
        if self._seen.setdefault(example.id, content) != content:
            raise DataError(f"id {example.id!r} is already used by a different example")
        return not known


def distinct(examples: Iterable[Example]) -> Iterator[Example]:
    return filter(Identities().is_new, examples)
