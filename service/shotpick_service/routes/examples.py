"""Reading, editing and exporting a live pool."""

import asyncio
import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Annotated

import numpy as np
from fastapi import APIRouter, HTTPException, Path, Query, Request
from fastapi.responses import StreamingResponse

from shotpick import DataError, Example, RequestError
from shotpick.pool import Pool
from shotpick.pool.pool import describe_conflicts
from shotpick.runtime.arrays import Ints
from shotpick.schema.images import decode
from shotpick.schema.origin import Origin
from shotpick.schema.request import make_request
from shotpick.schema.values import as_text
from shotpick_service.edits import Edit
from shotpick_service.service import Service
from shotpick_service.web.access import admins, namespace_of, readers, writers
from shotpick_service.web.errors import documented, invalid
from shotpick_service.web.keys import NAMESPACE
from shotpick_service.web.schemas import (
    MAX_EXAMPLES,
    Edited,
    ExamplePage,
    Metadata,
    Namespaces,
    Revision,
    Upsert,
)

InNamespace = Annotated[
    str | None,
    Query(pattern=NAMESPACE, description="Its own examples, in place of the shared pool."),
]
_MOST_SEARCHED = 200_000
JSON_LINES = "application/x-ndjson"


def router(service: Service) -> APIRouter:
    routes = APIRouter(
        prefix="/selectors/{name}", tags=["examples"], responses=documented(401, 403, 404, 429)
    )
    reading, writing = readers(service.settings), writers(service.settings)

    @routes.post("/examples", dependencies=writing, responses=documented(403, 413, 503))
    async def upsert_examples(
        http: Request, name: str, body: Upsert, namespace: InNamespace = None
    ) -> Edited:
        """Add examples, replacing any with the same id. One bad row applies none."""
        live, namespace = service.find(name), namespace_of(http, namespace)
        first: dict[str, Example] = {}
        for i, example in enumerate(body.examples):
            if problem := live.now.selector.manifest.template.example_misfit(example):
                raise invalid(["examples", i, problem[0]], problem[1])
            try:
                if example.image:  # What is logged must be usable by every replica, for good.
                    await asyncio.to_thread(decode, example.image)
            except DataError as error:
                raise invalid(["examples", i, "image"], str(error)) from None
            if first.setdefault(example.id, example) != example:
                raise invalid(
                    ["examples", i, "id"], "is used by a different example in this request"
                )
        added = list(first.values())
        conflicts = live.now.pools.pool(namespace).conflicts(added)
        try:
            revision = await live.edit(
                Edit(added, conflicts if body.replace_answers else (), namespace or "")
            )
        except DataError as error:  # The first examples of an empty pool differ in kind.
            raise invalid(["examples"], str(error)) from None
        edited = Edited(ids=[example.id for example in body.examples], pool_revision=revision)
        if conflicts and not body.replace_answers:
            edited.warnings = [
                f'{describe_conflicts(conflicts)}; send "replace_answers": true to replace'
            ]
        return edited

    @routes.get("/examples", dependencies=reading)
    def list_examples(
        http: Request,
        name: str,
        offset: Annotated[int, Query(ge=0, le=10**12)] = 0,
        limit: Annotated[int, Query(ge=1, le=MAX_EXAMPLES)] = 100,
        namespace: InNamespace = None,
        search: Annotated[str, Query(max_length=500, description="Words, in any order.")] = "",
        filter: Annotated[str, Query(max_length=5000, description="JSON, as in /select.")] = "",
    ) -> ExamplePage:
        """A page of the pool. Edits can shift pages; the export is one consistent state."""
        now = service.find(name).now
        pool = now.pools.pool(namespace_of(http, namespace))
        rows = _found(pool, search, filter)
        return ExamplePage(
            examples=[pool.example(row) for row in rows[offset : offset + limit].tolist()],
            total=len(rows),
            next_offset=offset + limit if offset + limit < len(rows) else None,
            pool_revision=now.ledger.revision,
        )

    @routes.get("/metadata", dependencies=reading)
    async def list_metadata(http: Request, name: str, namespace: InNamespace = None) -> Metadata:
        """The keys that a filter can use, each with some of its values."""
        pool = service.find(name).now.view(namespace_of(http, namespace)).pool
        return Metadata(metadata=await asyncio.to_thread(pool.metadata_values))

    @routes.get("/examples/{id:path}", dependencies=reading)
    async def get_example(
        http: Request, name: str, id: str, namespace: InNamespace = None
    ) -> Example:
        """One example, as it was given."""
        return _existing(
            service.find(name).now.pools.view(namespace_of(http, namespace)).pool, name, id
        )

    @routes.delete("/examples/{id:path}", dependencies=writing, responses=documented(403, 503))
    async def delete_example(
        http: Request, name: str, id: str, namespace: InNamespace = None
    ) -> Edited:
        """Remove an example."""
        live, namespace = service.find(name), namespace_of(http, namespace)
        await live.catch_up()  # It may have been added through another replica a moment ago.
        _existing(live.now.pools.pool(namespace), name, id)
        return Edited(
            ids=[id], pool_revision=await live.edit(Edit(remove=[id], namespace=namespace or ""))
        )

    @routes.get(
        "/export",
        dependencies=reading,
        response_class=StreamingResponse,
        responses={200: {"content": {JSON_LINES: {}}}},
    )
    async def export_pool(
        http: Request, name: str, namespace: InNamespace = None
    ) -> StreamingResponse:
        """The whole pool, ready for `shotpick train`. The first line records its revision."""
        now, namespace = service.find(name).now, namespace_of(http, namespace)
        ledger, template = now.ledger, asdict(now.selector.manifest.template)
        # A namespace's export holds none of the shared pool's edits.
        origin = (
            Origin(None, 0)
            if namespace
            else Origin(ledger.log, ledger.revision, ledger.stamp or None)
        )

        def lines() -> Iterator[str]:
            yield origin.header(template) + "\n"
            examples = iter(now.pools.pool(namespace))
            while chunk := list(islice(examples, MAX_EXAMPLES)):
                yield "".join(example.model_dump_json() + "\n" for example in chunk)

        return StreamingResponse(lines(), media_type=JSON_LINES)

    @routes.get("/namespaces", dependencies=admins(service.settings))
    async def list_namespaces(name: str) -> Namespaces:
        """Every namespace that has been written to."""
        own = service.find(name).now.pools.own
        return Namespaces(namespaces={space: len(own[space]) for space in sorted(own)})

    @routes.delete("/namespaces/{namespace}", dependencies=writing, responses=documented(503))
    async def delete_namespace(
        http: Request, name: str, namespace: Annotated[str, Path(pattern=NAMESPACE)]
    ) -> Revision:
        """Remove a namespace with all its examples and outcomes."""
        live, _ = service.find(name), namespace_of(http, namespace)
        await live.catch_up()
        await service.purge_outcomes(name, namespace)
        if namespace not in live.now.pools.own:
            raise HTTPException(404, f"{name} has no namespace {namespace!r}")
        return Revision(pool_revision=await live.edit(Edit(namespace=namespace, drop=True)))

    return routes


def _found(pool: Pool, search: str, filter: str) -> Ints:
    try:
        wanted = make_request("any", {"filter": json.loads(filter or "{}")}).filter or {}
    except (ValueError, RecursionError, RequestError):
        raise invalid(["filter"], 'must be a JSON object, such as {"lang": "de"}') from None
    rows, words = np.flatnonzero(pool.matching(wanted)), search.casefold().split()
    if words and len(rows) > _MOST_SEARCHED:
        raise invalid(["search"], f"reads up to {_MOST_SEARCHED:,} examples; add a filter")

    def has_them(example: Example) -> bool:
        text = " ".join(map(as_text, (example.id, example.input, example.output))).casefold()
        return all(word in text for word in words)

    return rows[[has_them(pool.example(row)) for row in rows.tolist()]] if words else rows


def _existing(pool: Pool, name: str, example_id: str) -> Example:
    if example := pool.get(example_id):
        return example
    raise HTTPException(404, f"{name} has no example with the id {example_id!r}")
