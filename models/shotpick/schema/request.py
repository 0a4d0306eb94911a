"""A query with its options: the body of `POST /select`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from shotpick import limits
from shotpick.conversations.asking import Ask, asks_in, typed
from shotpick.conversations.reading import own_turns
from shotpick.conversations.turns import (
    SYSTEM_ROLES,
    Message,
    check_messages,
    last_user_turn,
    text_of,
)
from shotpick.errors import DataError, RequestError, first_problem
from shotpick.schema.examples import Choices, Example, Input, query_fingerprint
from shotpick.values import Checked, Text, as_text, few_fields
from shotpick.values.images import Base64Image
from shotpick.values.tools import Tool, as_tools

Query = Input | list[Any] | None
"""Text or named fields; a list of chat messages; or None, with `messages=`."""
Format = Literal["text", "messages", "anthropic", "responses"]
Placement = Literal["inline", "turns", "note"]


_BRINGING_TOOLS = ("additional_tools", "tool_search_output")
"""Items of the Responses API."""


class _Converted(list[Message]):
    """Messages that have been checked, with their `turns`. They are read only once."""

    def __init__(self, given: Any) -> None:
        super().__init__(check_messages(given))
        self.turns = own_turns(self)


def _converted(given: Any) -> _Converted:
    return given if isinstance(given, _Converted) else _Converted(given)


Conversation = Annotated[
    list[Message], PlainValidator(_converted, json_schema_input_type=list[Message])
]


class Options(TypedDict, total=False):
    """The keyword options of `select` and `select_many`; see `Request`."""

    max_shots: int | None
    min_shots: int
    max_demo_tokens: int | None
    filter: dict[str, Any] | None
    prefer: dict[str, Any] | None
    exclude_ids: list[str]
    exclude_query: bool
    max_per_output: int | None
    format: Format
    choices: list[str] | None
    image: str | bytes | os.PathLike[str] | None
    context: str | None
    explain: bool
    messages: list[Any] | None
    max_distance: float | None
    cache: bool
    placement: Placement | None
    tools: list[dict[str, Any]] | None
    max_tools: int
    parallel_calls: bool


class _LastTurn(str):
    """A query that was taken from `messages`."""


def optional_query(schema: dict[str, Any]) -> None:
    schema.pop("required", None)


class Request(BaseModel):
    """One query, and the constraints on its demonstrations."""

    model_config = ConfigDict(extra="forbid", strict=True, json_schema_extra=optional_query)

    query: Input = Field(
        description="Text or named fields, like the pool's inputs. Or give messages."
    )
    max_shots: int | None = Field(
        default=None, ge=0, le=limits.MAX_SHOTS, description="Default: the trained length."
    )
    min_shots: int = Field(
        default=1,
        ge=0,
        le=limits.MAX_SHOTS,
        description="The policy may not stop before this many. Yields to every other constraint.",
    )
    max_demo_tokens: int | None = Field(
        default=None, ge=0, le=10**9, description="Token budget for all demonstrations together."
    )
    filter: Annotated[dict[str, Any], Checked] | None = Field(
        default=None, description="Metadata to match: AND across keys, OR within a list."
    )
    prefer: Annotated[dict[str, Any], Checked] | None = Field(
        default=None, description="A filter that other examples may fill up."
    )
    exclude_ids: list[Text] = Field(
        default_factory=list, max_length=limits.MAX_LIST_ITEMS, fail_fast=True
    )
    exclude_query: bool = Field(default=False, description="Drop examples that equal the query.")
    max_per_output: int | None = Field(
        default=None, ge=1, le=10**9, description="At most this many with the same output."
    )
    format: Format = "text"
    choices: Choices | None = Field(default=None, description="Options shown with the query.")
    image: Base64Image | None = Field(
        default=None, repr=False, description="Base64. Required if the pool has images."
    )
    context: Text | None = Field(
        default=None,
        max_length=limits.MAX_CONTEXT_CHARS,
        description="Rendered before the query and never embedded. Examples with the same context "
        "are preferred.",
    )
    explain: bool = Field(default=False, description="Trace each step, and add kNN's picks.")
    messages: Conversation | None = Field(
        default=None,
        description="In place of query: OpenAI chat, or in the shape of the format, which then "
        "defaults to messages. It may end in a tool's result.",
    )
    max_distance: float | None = Field(
        default=None, ge=0, le=2, description="Leave out examples at a greater cosine distance."
    )
    cache: bool = Field(
        default=False, description="Mark the pinned examples for Anthropic's cache."
    )

    placement: Placement | None = Field(
        default=None,
        description="Examples as text inside the user turn that asks, as turns before the "
        "conversation, or in a note after it. Default: inline for a log, and else turns.",
    )
    tools: Annotated[list[dict[str, Any]], Checked] | None = Field(
        default=None,
        max_length=limits.MAX_TOOLS,
        description="The caller's tools. Only these are demonstrated and returned.",
    )
    max_tools: int = Field(
        default=128, ge=1, le=limits.MAX_TOOLS, description="Return only the likeliest tools."
    )
    parallel_calls: bool = Field(
        default=True, description="If false, a demonstration makes one call a turn."
    )

    @model_validator(mode="before")
    @classmethod
    def _query_from_messages(cls, given: Any) -> Any:
        given = few_fields(given)
        if not isinstance(given, dict) or given.get("messages") is None:
            return given
        try:
            given = given | {"messages": _Converted(given["messages"])}
            turns = given["messages"].turns
            asked = text_of(turns[last_user_turn(turns) or 0]).strip()
            asked = asked if given.get("format") == "text" else typed(asked)
        except (ValueError, IndexError):  # The field's own check says what is wrong.
            asked = ""
        query = given.get("query")
        return {
            "format": "messages",
            **given,
            "query": _LastTurn(asked or "?") if query is None else query,
        }

    @field_validator("messages")
    @classmethod
    def _one_query(cls, turns: list[Message] | None, info: ValidationInfo) -> list[Message] | None:
        if turns and not isinstance(info.data.get("query", _LastTurn()), _LastTurn):
            raise ValueError("cannot be given with query; the last user turn is the query")
        if turns and last_user_turn(_converted(turns).turns) is None:
            raise ValueError("needs a user turn, which is the query")
        for number, turn in enumerate(turns or ()):
            content = turn.get("content") or []
            if not (isinstance(content, str) or all(isinstance(part, dict) for part in content)):
                raise ValueError(f"message {number} needs content: text, or a list of parts")
            if "role" not in turn and info.data.get("format") in ("messages", "anthropic"):
                raise ValueError(f"message {number} has no role; is the format responses?")
        return turns

    @field_validator("tools")
    @classmethod
    def _readable_tools(cls, tools: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
        try:
            if len(as_tools(tools or [])) > limits.MAX_TOOLS:
                raise ValueError(f"has over {limits.MAX_TOOLS:,} functions")
        except DataError as error:
            raise ValueError(str(error)) from None
        return tools

    @cached_property
    def functions(self) -> tuple[Tool, ...] | None:
        """The caller's tools as OpenAI's schemas, without a provider's built-in ones."""
        if self.tools is None:
            return None
        later = (m.get("tools") for m in self.messages or () if m.get("type") in _BRINGING_TOOLS)
        brought = [tool for own in later if isinstance(own, list) for tool in own]
        return as_tools([*self.tools, *brought], strict=False)

    @cached_property
    def turns(self) -> list[Message]:
        """The messages in OpenAI's chat form, without the notes that the caller kept."""
        if isinstance(self.messages, _Converted):
            return self.messages.turns
        return own_turns(self.messages) if self.messages else []

    @cached_property
    def asks(self) -> list[Ask]:
        """The user turns that examples can be added to. A plain query has none."""
        return asks_in(self.messages) if self.messages else []

    def settled_turns(self) -> Mapping[int, Sequence[str]]:
        """Return the ids that were chosen earlier for some turns. Only the gateway knows any."""
        return {}

    def must_resemble(self) -> bool:
        """Tell whether only a query like the pool's gets examples, as in the gateway."""
        return False

    def needs_prompt(self) -> bool:
        """Tell whether to build the prompt. The gateway adds to its caller's own body instead."""
        return True

    @property
    def earlier(self) -> list[Message]:
        """The turns before the last user turn, without the system's."""
        turns = self.turns
        return [t for t in turns[: last_user_turn(turns)] if t["role"] not in SYSTEM_ROLES]

    @property
    def later(self) -> list[Message]:
        return self.turns[(last_user_turn(self.turns) or 0) + 1 :]

    def body(self) -> dict[str, Any]:
        """Write the request as it is sent to a server."""
        fields = self.model_dump(
            exclude_defaults=True, exclude={"query"} if self.messages else None
        )
        return fields | ({"format": self.format} if self.messages else {})

    @classmethod
    def about(cls, example: Example, **options: Any) -> Self:
        """Return a request for an example's own question, which may not be shown its own answer."""
        question: dict[str, Any] = {
            "query": example.input,
            "choices": example.choices,
            "image": example.image,
        }
        question |= {"messages": example.conversation, "context": example.context}
        return cls.model_construct(None, **question | options, exclude_query=True)

    @property
    def question_hash(self) -> int:
        return self.hash_with(None)

    def hash_with(self, context: str | None) -> int:
        """Hash the question as an example with this context would be hashed."""
        turns = [*self.earlier, *self.later] if self.messages else ()
        return query_fingerprint(self.query, self.choices, self.image, turns, context)

    @field_validator("query")
    @classmethod
    def _short_enough(cls, query: Input) -> Input:
        if (size := len(as_text(query))) > limits.MAX_QUERY_CHARS:
            raise ValueError(
                f"has {size:,} characters and the limit is {limits.MAX_QUERY_CHARS:,}; "
                'send background text as "context"'
            )
        return query

    @field_validator("filter", "prefer")
    @classmethod
    def _plain_values(cls, wanted: dict[str, Any] | None) -> dict[str, Any] | None:
        count = 0
        for key, value in (wanted or {}).items():
            values = value if isinstance(value, list) else [value]
            count += max(len(values), 1)
            if any(isinstance(item, dict | list) for item in values):
                raise ValueError(
                    f"{key!r} holds an object or a nested list, which are reserved; "
                    "give one value or a list of values"
                )
        if count > limits.MAX_LIST_ITEMS:
            raise ValueError(f"has {count:,} values; the limit is {limits.MAX_LIST_ITEMS:,}")
        return wanted


def make_request(query: Query, options: Mapping[str, Any]) -> Request:
    """Validate a request, or raise a `RequestError` that names the field. A list is `messages`."""
    given = {"messages" if isinstance(query, list) else "query": query} if query is not None else {}
    try:
        return Request.model_validate({**options, **given})
    except ValidationError as error:
        raise RequestError(*first_problem(error)) from None


def make_requests(queries: Iterable[Query], options: Options) -> list[Request]:
    if isinstance(queries, str | dict) or not isinstance(queries, Iterable):
        raise RequestError("queries", "is one query; pass a list, or call select")
    return [make_request(query, options) for query in queries]
