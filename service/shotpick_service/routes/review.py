"""What is waiting for a person's judgement: proposed examples, and suspect ones."""

import asyncio
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import BaseModel, Field

from shotpick.audit import Finding, audit
from shotpick.schema.outcome import Outcome
from shotpick_service.edits import Edit
from shotpick_service.outcomes.proposals import Proposal, marked
from shotpick_service.outcomes.ticket import Ticket
from shotpick_service.routes.examples import InNamespace
from shotpick_service.service import Service
from shotpick_service.web.access import namespace_of, readers, writers
from shotpick_service.web.errors import documented, try_later
from shotpick_service.web.schemas import MAX_EXAMPLES, Edited, Status

_MOST_AUDITED = 20_000
Limit = Annotated[int, Query(ge=1, le=MAX_EXAMPLES)]


class Proposals(BaseModel):
    proposals: list[Proposal]
    next: str | None = Field(description="Send it as `after` for the next page.")


class Findings(BaseModel):
    findings: list[Finding]
    total: int


def router(service: Service) -> APIRouter:
    responses = documented(401, 403, 404, 409, 429, 503)
    routes = APIRouter(prefix="/selectors/{name}", tags=["review"], responses=responses)
    reading, writing = readers(service.settings), writers(service.settings)
    auditing = asyncio.Lock()

    async def stored(name: str, id: str, namespace: str | None) -> tuple[str, str]:
        """A proposal's row, and its namespace."""
        store, ticket = service.recorder(name).store, Ticket.of(id)
        if (
            ticket
            and namespace in (None, ticket.namespace)
            and (row := await store.get("proposals", id))
        ):
            return row, ticket.namespace
        raise HTTPException(404, "there is no such proposal; it may have been decided already")

    @routes.get("/proposals", dependencies=reading)
    async def list_proposals(
        http: Request,
        name: str,
        namespace: InNamespace = None,
        limit: Limit = 100,
        after: Annotated[str, Query(max_length=1024)] = "",
    ) -> Proposals:
        """Examples that feedback suggests, oldest first."""
        namespace = namespace_of(http, namespace)
        page = await service.recorder(name).store.page("proposals", namespace or "", after, limit)
        pool = service.find(name).now.view(namespace).pool
        found = await asyncio.to_thread(marked, page.values(), pool)
        return Proposals(proposals=found, next=max(page) if len(page) == limit else None)

    @routes.post("/proposals/{id}/accept", dependencies=writing)
    async def accept_proposal(
        http: Request, name: str, id: str, namespace: InNamespace = None
    ) -> Edited:
        """Add it to the pool that it came from, in place of other answers to its question."""
        row, namespace = await stored(name, id, namespace_of(http, namespace))
        await (live := service.find(name)).catch_up()
        pool = live.now.pools.pool(namespace)
        (proposal,) = marked([row], pool)
        example = proposal.example
        if problem := live.now.selector.manifest.template.example_misfit(example):
            raise HTTPException(409, f"it no longer fits the pool: {' '.join(problem)}")
        equal = [
            n
            for n in proposal.duplicate_of
            if (e := pool.get(n)) and example.metadata.items() <= e.metadata.items()
        ]
        edit = Edit([] if equal else [example], pool.conflicts([example]), namespace)
        revision = await live.edit(edit) if edit.add or edit.remove else live.now.ledger.revision
        await service.stores[name].remove_proposal(id, namespace)
        return Edited(ids=equal[:1] or [example.id], pool_revision=revision)

    @routes.delete("/proposals/{id}", dependencies=writing)
    async def dismiss_proposal(
        http: Request, name: str, id: str, namespace: InNamespace = None
    ) -> Status:
        """Turn it down. Its feedback still counts, but retraining does not learn its answer."""
        await stored(name, id, namespace_of(http, namespace))
        store, ticket = service.stores[name], Ticket.of(id)
        if ticket and (feedback := await store.get("feedback", id)):
            outcome = Outcome.model_validate_json(feedback).model_copy(update={"dismissed": True})
            await store.put_feedback(id, ticket, outcome.score, outcome.model_dump_json(), None)
        return Status(status="dismissed")

    @routes.get("/audit", dependencies=reading)
    async def audit_pool(
        http: Request, name: str, namespace: InNamespace = None, limit: Limit = 50
    ) -> Findings:
        """Examples that are probably wrong or harmful, the most suspect first. It takes seconds."""
        namespace, now = namespace_of(http, namespace), service.find(name).now
        selector = replace(now.selector, pool=now.pools.pool(namespace))
        if len(selector.pool) > _MOST_AUDITED:
            raise HTTPException(409, f"over {_MOST_AUDITED:,} examples, use `shotpick audit URL`")
        if auditing.locked():
            raise try_later(429, "another audit is under way; retry shortly")
        async with auditing:
            recording = service.settings.record
            outcomes = await service.recorder(name).outcomes(namespace or "") if recording else []
            found = await asyncio.to_thread(audit, selector, outcomes)
        return Findings(findings=found[:limit], total=len(found))

    return routes
