"""Reading, editing and exporting a live pool."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Annotated

import numpy as np
from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import StreamingResponse

from shotpick import DataError, Example
from shotpick.pool.pool import describe_conflicts
from shotpick.schema.images import decode
from shotpick.schema.origin import Origin
from shotpick_service.access import admins, readers
from shotpick_service.edits import Edit
from shotpick_service.errors import documented, invalid
from shotpick_service.live import LiveSelector
from shotpick_service.schemas import MAX_EXAMPLES, Edited, ExamplePage, Upsert
from shotpick_service.service import Service

_JSON_LINES = "application/x-ndjson"


def router(service: Service) -> APIRouter:
    routes = APIRouter(
        prefix="/selectors/{name}", tags=["examples"], responses=documented(401, 404)
    )
    reading, writing = readers(service.settings), admins(service.settings)

    @routes.post("/examples", dependencies=writing, responses=documented(403, 413, 503))
    async def upsert_examples(name: str, body: Upsert) -> Edited:
        """Add examples, replacing any with the same id. One bad row applies none."""
        live = service.find(name)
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
        conflicts = live.now.selector.pool.conflicts(added)
        revision = await live.edit(Edit(added, conflicts if body.replace_answers else ()))
        edited = Edited(ids=[example.id for example in body.examples], pool_revision=revision)
        if conflicts and not body.replace_answers:
            edited.warnings = [
                f'{describe_conflicts(conflicts)}; send "replace_answers": true to replace'
            ]
        return edited

    @routes.get("/examples", dependencies=reading)
    def list_examples(
        name: str,
        offset: Annotated[int, Query(ge=0, le=10**12)] = 0,
        limit: Annotated[int, Query(ge=1, le=MAX_EXAMPLES)] = 100,
    ) -> ExamplePage:
        """A page of the pool. Edits can shift pages; the export is one consistent state."""
        selector = service.find(name).now.selector
        pool = selector.pool
        rows = np.flatnonzero(pool.alive)[offset : offset + limit]
        return ExamplePage(
            examples=[pool.example(row) for row in rows.tolist()],
            total=len(pool),
            next_offset=offset + limit if offset + limit < len(pool) else None,
            pool_revision=selector.pool_revision,
        )

    @routes.get("/examples/{id:path}", dependencies=reading)
    async def get_example(name: str, id: str) -> Example:
        """One example, as it was given."""
        return _existing(service.find(name), id)

    @routes.delete("/examples/{id:path}", dependencies=writing, responses=documented(403, 503))
    async def delete_example(name: str, id: str) -> Edited:
        """Remove an example."""
        live = service.find(name)
        await live.catch_up()  # It may have been added through another replica a moment ago.
        _existing(live, id)
        return Edited(ids=[id], pool_revision=await live.edit(Edit(remove=[id])))

    @routes.get(
        "/export",
        dependencies=reading,
        response_class=StreamingResponse,
        responses={200: {"content": {_JSON_LINES: {}}}},
    )
    async def export_pool(name: str) -> StreamingResponse:
        """The whole pool, ready for `shotpick train`. The first line records its revision."""
        _, ledger, selector = service.find(name).now

        def lines() -> Iterator[str]:
            yield (
                Origin(ledger.log, ledger.revision).header(asdict(selector.manifest.template))
                + "\n"
            )
            examples = iter(selector.pool)
            while chunk := list(islice(examples, MAX_EXAMPLES)):
                yield "".join(example.model_dump_json() + "\n" for example in chunk)

        return StreamingResponse(lines(), media_type=_JSON_LINES)

    return routes


def _existing(live: LiveSelector, example_id: str) -> Example:
    if example := live.now.selector.pool.get(example_id):
        return example
    raise HTTPException(404, f"{live.name} has no example with the id {example_id!r}")
