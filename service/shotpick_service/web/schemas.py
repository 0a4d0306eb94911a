"""Bodies that only the service has. `/select` itself uses the library's `Request`."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from shotpick import Example, Request, Selection, Selector
from shotpick.limits import MAX_ID_CHARS
from shotpick.schema.examples import is_none
from shotpick.values import Text, few_fields
from shotpick_service.versions import Version
from shotpick_service.web.keys import NAMESPACE

MAX_BATCH = 256
MAX_EXAMPLES = 1000

_EXAMPLES: list[Any] = [
    {"query": "My card never arrived"},
    {
        "query": "My card never arrived",
        "max_shots": 4,
        "max_demo_tokens": 300,
        "filter": {"lang": ["de", "fr"]},
        "format": "messages",
    },
]


Namespace = Annotated[str, Field(pattern=NAMESPACE)]


class SelectRequest(Request):
    """A query and its options, with those that only a server takes."""

    model_config = ConfigDict(json_schema_extra=lambda s: s.update(required=[], examples=_EXAMPLES))

    selector: Text | None = Field(
        default=None, max_length=128, description="Required when several are served."
    )
    namespace: Namespace | None = Field(default=None, description="Also select from its examples.")
    min_revision: int = Field(
        default=0,
        ge=0,
        description="An edit's pool_revision. Waits briefly for it, and then answers 503.",
    )
    unit: Text | None = Field(
        default=None, max_length=512, description="A user's id, which stays on one version."
    )
    version: Version | None = Field(default=None, description="Answer with this version, or knn.")
    record: bool = Field(default=True, description="false keeps it out of the outcomes.")


class BatchRequest(BaseModel):
    """Several requests for selections."""

    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"requests": _EXAMPLES}]}
    )

    requests: list[SelectRequest] = Field(max_length=MAX_BATCH, fail_fast=True)

    _few_fields = model_validator(mode="before")(few_fields)


class BatchResponse(BaseModel):
    """The selections, in the order of their requests."""

    results: list[Selection]


class SelectorInfo(BaseModel):
    """A served selector's version, size and training."""

    name: str
    version: str
    method: str
    encoder: str
    device: str
    max_shots: int
    pool_size: int
    pool_revision: int
    fields: list[str] = Field(description="The named fields of a query; empty if it is text.")
    images: bool = Field(description="Whether a query needs an image.")
    template: str = Field(description="How an example is written.")
    separator: str
    tools: list[dict[str, Any]] = []
    training: dict[str, Any] | None
    settings: dict[str, Any] = Field(default={}, description="What retraining repeats.")
    warnings: list[str] | None = Field(default=None, exclude_if=is_none)

    @classmethod
    def of(cls, selector: Selector, revision: int) -> "SelectorInfo":
        manifest = selector.manifest
        return cls(
            name=selector.name,
            version=manifest.version,
            method=manifest.policy.method,
            encoder=manifest.encoder.source,
            device=selector.device,
            max_shots=manifest.max_shots,
            pool_size=len(selector.pool),
            pool_revision=revision,
            fields=list(manifest.template.fields or ()),
            images=manifest.template.images,
            template=manifest.template.text,
            tools=list(manifest.template.tools),
            separator=manifest.template.separator,
            training=manifest.training,
            settings=manifest.settings,
        )


class SelectorList(BaseModel):
    """All the selectors that a server has."""

    selectors: list[SelectorInfo]


ExpectedRevision = Annotated[
    int | None,
    Field(
        ge=0, description="Answer 409 if an example that changes was edited after this revision."
    ),
]


class Upsert(BaseModel):
    """Examples to add or overwrite, and ids to remove, in one edit."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={
            "examples": [
                {"examples": [{"id": "a1", "input": "Where is my card?", "output": "card"}]}
            ]
        },
    )

    examples: list[Example] = Field(max_length=MAX_EXAMPLES, fail_fast=True)
    remove: list[Annotated[Text, Field(max_length=MAX_ID_CHARS)]] = Field(
        default=[], max_length=MAX_EXAMPLES, fail_fast=True, description="Ids, in the same edit."
    )
    replace_answers: bool = Field(
        default=False,
        description="Remove other answers to these questions, within the scope of their metadata.",
    )
    expected_revision: ExpectedRevision = None
    overwrite: bool = Field(
        default=False,
        description="Overwrite even an edited example whose id was derived, as undo does.",
    )

    _few_fields = model_validator(mode="before")(few_fields)

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.examples or self.remove):
            raise ValueError("examples is empty; send at least one")
        return self


class Amendment(BaseModel):
    """New values for some fields of an example. Fields that are not sent stay as they are."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"output": "card"}]})

    input: Any = Field(default=None, description="Text, or the named fields that change.")
    output: Any = None
    metadata: Any = None
    choices: Any = None
    image: Any = None
    context: Any = None
    history: Any = None
    steps: Any = None
    expected_revision: ExpectedRevision = None

    _few_fields = model_validator(mode="before")(few_fields)


class Acceptance(Amendment):
    """Changes to a proposal, and which proposal the reviewer saw."""

    expected_content: Text | None = Field(
        default=None, max_length=64, description="Answer 409 unless this is still its `content`."
    )


class Edited(BaseModel):
    """What an edit has changed."""

    ids: list[str]
    pool_revision: int
    replaced: list[str] | None = Field(
        default=None, exclude_if=is_none, description="The ids of the answers that it replaced."
    )
    warnings: list[str] | None = Field(default=None, exclude_if=is_none)
    duplicates: list[str] | None = Field(
        default=None, exclude_if=is_none, description="Those of `ids` whose like the pool had."
    )
    undo: Upsert | None = Field(
        default=None, exclude_if=is_none, description="POST it to examples to take this back."
    )


class ExamplePage(BaseModel):
    """A page of a pool's examples."""

    examples: list[Example]
    total: int
    next_offset: int | None
    pool_revision: int


class Metadata(BaseModel):
    """What a pool's examples can be filtered by, and which outputs they have."""

    metadata: dict[str, list[Any]]
    labels: list[Any] = Field(description="The outputs, in a pool of labels.")
    sample_output: Any = Field(description="One output, which shows their type.")


class Namespaces(BaseModel):
    """The namespaces of a selector."""

    namespaces: dict[str, int] = Field(description="How many examples each has.")
    with_feedback: list[str]


class Revision(BaseModel):
    """The revision that a change has led to."""

    pool_revision: int
    warnings: list[str] | None = Field(default=None, exclude_if=is_none)


class Status(BaseModel):
    """A short word on how a request went."""

    status: str
