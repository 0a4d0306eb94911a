"""The answer to a request: the body that `POST /select` returns."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from shotpick.schema.examples import Example, is_none, trusted, trusted_example

StopReason = Literal["eos", "max_shots", "max_demo_tokens", "max_distance", "pool_exhausted"]


class Demonstration(BaseModel):
    """A chosen example, as it was given; or from a log, as the prompt shows it."""

    id: str
    input: str | dict[str, Any]
    output: Any
    choices: list[str] | None = Field(default=None, exclude_if=is_none)
    image: str | None = Field(default=None, exclude_if=is_none, repr=False, description="Base64.")
    metadata: dict[str, Any]
    score: float = Field(description="A diagnostic; not comparable between versions.")
    history: list[dict[str, Any]] | None = Field(default=None, exclude_if=is_none)
    steps: list[dict[str, Any]] | None = Field(default=None, exclude_if=is_none)
    tools: list[dict[str, Any]] | None = Field(default=None, exclude_if=is_none)
    context: str | None = Field(default=None, exclude_if=is_none)
    pinned: bool | None = Field(default=None, exclude_if=is_none)
    turn: int | None = Field(
        default=None, exclude_if=is_none, description="The index of the message that it is for."
    )


_ABSENT = dict.fromkeys(Demonstration.model_fields)


def trusted_demonstration(fields: dict[str, Any]) -> Demonstration:
    """Build a demonstration from an example that was validated before it was stored."""
    return trusted(Demonstration, _ABSENT, fields)


def as_example(shown: Demonstration) -> Example:
    """Return a demonstration without what selection noted on it."""
    return trusted_example({name: getattr(shown, name) for name in Example.model_fields})


class Alternative(BaseModel):
    """An answer that is less likely than the predicted one."""

    output: Any
    confidence: float


class Prediction(BaseModel):
    """The answer that Shotpick itself would give, without an LLM."""

    output: Any = Field(
        description="A label or a choice. For tools: the names that are called; none for a reply."
    )
    confidence: float = Field(description="The calibrated chance that output is right.")
    alternatives: list[Alternative] = Field(description="The next likeliest answers.")
    out_of_scope: bool = Field(
        description="The query is far from every example, or the encoder cannot read it."
    )


class Step(BaseModel):
    """One decision of the policy."""

    stop_probability: float = Field(description="Above a half, it stops once min_shots is met.")
    id: str | None = Field(description="The example that it then picked, if any.")
    score: float | None
    demo_tokens: int = Field(description="Of all the picks so far.")


class Explanation(BaseModel):
    """How the policy came to its picks, and what nearest neighbours would have picked."""

    steps: list[Step] = Field(description="In the order of picking, which may not be the prompt's.")
    knn: "Selection" = Field(
        description="The same request answered by nearest neighbours, on the bundle's encoder."
    )


class Selection(BaseModel):
    """Demonstrations in prompt order, and the finished prompt in the requested format."""

    selector: str
    version: str
    pool_revision: int
    stop_reason: str = Field(
        description="eos, max_shots, max_demo_tokens, max_distance or pool_exhausted; may grow."
    )
    demonstrations: list[Demonstration]
    demo_tokens: int = Field(description="As counted for max_demo_tokens.")
    truncated: bool = Field(
        description="The encoder saw only the start of the query. The prompt holds all of it."
    )
    pool_distance: float | None = Field(
        description="Cosine distance from the query to its first pick."
    )
    prediction: Prediction | None = Field(default=None, exclude_if=is_none)
    prompt: str | None = Field(default=None, exclude_if=is_none)
    system: str | list[dict[str, Any]] | None = Field(default=None, exclude_if=is_none)
    instructions: str | None = Field(default=None, exclude_if=is_none)
    input: list[dict[str, Any]] | None = Field(default=None, exclude_if=is_none)
    messages: list[dict[str, Any]] | None = Field(default=None, exclude_if=is_none)
    explanation: Explanation | None = Field(default=None, exclude_if=is_none)
    tools: list[dict[str, Any]] | None = Field(default=None, exclude_if=is_none)
    tools_left_out: int | None = Field(
        default=None, exclude_if=is_none, description="How many tools did not fit max_tools."
    )
    warnings: list[str] | None = Field(
        default=None, exclude_if=is_none, description="What was probably a mistake."
    )
    selection_id: str | None = Field(
        default=None, exclude_if=is_none, description="For feedback, from a server that records."
    )

    def picked(self) -> list[Example]:
        """List the examples picked for this query, in prompt order, without the pinned."""
        return [as_example(one) for one in self.demonstrations if not one.pinned]


Explanation.model_rebuild()
