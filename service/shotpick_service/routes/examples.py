"""The routes that read, edit and export a live pool."""

import asyncio
import json
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Annotated

import numpy as np
from fastapi import APIRouter, HTTPException, Path, Query
from fastapi.responses import StreamingResponse

from shotpick import Example, RequestError, Selector
from shotpick.limits import MAX_LABELS
from shotpick.pool import Pool
from shotpick.runtime.arrays import Ints
from shotpick.schema.origin import Origin
from shotpick.schema.request import make_request
from shotpick.values import as_text
from shotpick_service.edits import changes
from shotpick_service.errors import invalid
from shotpick_service.fairness import Share, Turns
from shotpick_service.pages import first_page, pages
from shotpick_service.review.auditor import forget_fine
from shotpick_service.service import Service
from shotpick_service.web.access import Need, needs
from shotpick_service.web.keys import NAMESPACE
from shotpick_service.web.routing import InNamespace, guarded_router
from shotpick_service.web.schemas import (
    MAX_EXAMPLES,
    Amendment,
    Edited,
    ExamplePage,
    Metadata,
    Namespaces,
    Revision,
    Upsert,
)

JSON_LINES = "application/x-ndjson"
Offset = Annotated[int, Query(ge=0, le=10**12)]
Limit = Annotated[int, Query(ge=1, le=MAX_EXAMPLES)]

_MOST_SEARCHED = 200_000
_MOST_WAITING = 256


def router(service: Service) -> APIRouter:
    routes = guarded_router("examples", "/selectors/{name}")
    turns, waiting = Turns(), Share(_MOST_WAITING, "too many requests are under way")

    @routes.post("/examples")
    @needs(Need.WRITE)
    async def upsert_examples(name: str, body: Upsert, namespace: InNamespace) -> Edited:
        """Add examples, overwriting any with the same id. One bad row applies none."""
        plan = partial(changes.upsert, body)
        editor, expected = service.find(name).editor, body.expected_revision
        return await editor.change(namespace, plan, expected, undoable=len(body.examples) == 1)

    @routes.get("/examples")
    @needs(Need.SHARED)
    async def list_examples(
        name: str,
        namespace: InNamespace,
        offset: Offset = 0,
        limit: Limit = 100,
        search: Annotated[str, Query(max_length=500, description="Words, in any order.")] = "",
        filter: Annotated[str, Query(max_length=5000, description="JSON, as in /select.")] = "",
    ) -> ExamplePage:
        """Give a page of the pool, which ends early at 4 MiB. Edits can shift pages."""
        now = service.find(name).now
        pool = now.pools.pool(namespace)

        def page() -> ExamplePage:
            rows = _found(pool, search, filter)
            shown = first_page(rows[offset : offset + limit].tolist(), pool.size_of, limit)
            return ExamplePage(
                examples=[*map(pool.example, shown)],
                total=len(rows),
                next_offset=offset + len(shown) if offset + len(shown) < len(rows) else None,
                pool_revision=now.position.revision,
            )

        with waiting.holding(namespace):
            async with turns.within(namespace):
                return await asyncio.to_thread(page)

    @routes.get("/metadata")
    @needs(Need.SHARED)
    async def list_metadata(name: str, namespace: InNamespace) -> Metadata:
        """List the keys that a filter can use, each with some of its values."""
        view = service.find(name).now.view(namespace)
        with waiting.holding(namespace):
            async with turns.within(namespace):
                return await asyncio.to_thread(_described, view)

    @routes.get("/examples/{id:path}")
    @needs(Need.SHARED)
    async def get_example(name: str, id: str, namespace: InNamespace) -> Example:
        """Give one example, as it was given."""
        return changes.existing(service.find(name).now.view(namespace).pool, id)

    @routes.patch("/examples/{id:path}")
    @needs(Need.WRITE)
    async def update_example(name: str, id: str, body: Amendment, namespace: InNamespace) -> Edited:
        """Change some fields of an example, and leave the others exactly as they are."""
        editor, plan = service.find(name).editor, partial(changes.update, id, body)
        return await editor.change(namespace, plan, body.expected_revision, undoable=True)

    @routes.delete("/examples/{id:path}")
    @needs(Need.WRITE)
    async def delete_example(
        name: str,
        id: str,
        namespace: InNamespace,
        expected_revision: Annotated[int | None, Query(ge=0)] = None,
    ) -> Edited:
        """Remove an example."""
        editor, plan = service.find(name).editor, partial(changes.remove, id)
        return await editor.change(namespace, plan, expected_revision, undoable=True)

    @routes.get(
        "/export", response_class=StreamingResponse, responses={200: {"content": {JSON_LINES: {}}}}
    )
    @needs(Need.SHARED)
    async def export_pool(name: str, namespace: InNamespace) -> StreamingResponse:
        """Give the whole pool, ready for `shotpick train`. The first line records its revision."""
        now = service.find(name).now
        log, revision, stamp = now.position
        # A namespace's export holds none of the shared pool's edits.
        origin = Origin(None, 0) if namespace else Origin(log, revision, stamp or None)

        def lines() -> Iterator[str]:
            yield origin.header(asdict(now.selector.manifest.template)) + "\n"
            rows = (example.model_dump_json() + "\n" for example in now.pools.pool(namespace))
            yield from map("".join, pages(rows, len, MAX_EXAMPLES))

        return StreamingResponse(lines(), media_type=JSON_LINES)

    @routes.get("/namespaces")
    @needs(Need.ADMIN)
    async def list_namespaces(name: str) -> Namespaces:
        """List every namespace that has been written to, and those that have feedback."""
        live = service.find(name)
        own, scored = live.now.pools.own, await live.store.namespaces()
        return Namespaces(
            namespaces={space: len(own[space]) for space in sorted(own)},
            with_feedback=sorted(filter(None, scored)),
        )

    @routes.delete("/namespaces/{namespace}")
    @needs(Need.WRITE)
    async def delete_namespace(
        name: str, namespace: Annotated[str, Path(pattern=NAMESPACE)]
    ) -> Revision:
        """Remove a namespace with all its examples and outcomes, from the stores' files too."""
        live = service.find(name)
        with waiting.holding(namespace):
            async with service.erasing.taking(namespace):
                erased = await live.recorder.erase(namespace)
                if await service.calls.erase(namespace):
                    erased = True
                    await service.calls.store.scrub()
                if not (await live.editor.drop(namespace) or erased):
                    raise HTTPException(404, f"{name} has no namespace {namespace!r}")
                await forget_fine(live, namespace)
                return Revision(pool_revision=await service.scrub(live, namespace))

    return routes


def _described(selector: Selector) -> Metadata:
    pool, calibration = selector.pool, selector.manifest.calibration
    labels = selector.answers[:MAX_LABELS] if calibration and calibration.kind == "label" else []
    labels = sorted(
        {as_text(v): v for v in [*selector.model.template.labels, *labels]}.values(), key=as_text
    )
    sample = next((example.output for example in pool), None)
    return Metadata(metadata=pool.metadata_values(), labels=labels, sample_output=sample)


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
