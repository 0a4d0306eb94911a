"""Bodies that only the service has. `/select` itself uses the library's `Request`."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from shotpick import Request, Selection, Selector
from shotpick.values import Text

MAX_BATCH = 256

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


class SelectRequest(Request):
    model_config = ConfigDict(json_schema_extra={"examples": _EXAMPLES})

    selector: Text | None = Field(
        default=None, max_length=128, description="Required when several are served."
    )


class BatchRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"requests": _EXAMPLES}]}
    )

    requests: list[SelectRequest] = Field(max_length=MAX_BATCH)


class BatchResponse(BaseModel):
    results: list[Selection]


class SelectorInfo(BaseModel):
    name: str
    version: str
    method: str
    encoder: str
    device: str
    max_shots: int
    pool_size: int
    pool_revision: int
    fields: list[str] = Field(description="The named fields of a query; empty if it is text.")
    training: dict[str, Any] | None

    @classmethod
    def of(cls, selector: Selector) -> "SelectorInfo":
        manifest = selector.manifest
        return cls(
            name=selector.name,
            version=manifest.version,
            method=manifest.policy.method,
            encoder=manifest.encoder.source,
            device=selector.device,
            max_shots=manifest.max_shots,
            pool_size=len(selector.pool),
            pool_revision=selector.pool_revision,
            fields=list(manifest.template.fields or ()),
            training=manifest.training,
        )


class SelectorList(BaseModel):
    selectors: list[SelectorInfo]


class Status(BaseModel):
    status: str
