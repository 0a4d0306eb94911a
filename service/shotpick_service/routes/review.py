"""The routes for what awaits a person's judgement: proposed examples, and suspect ones."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from shotpick.audit import Finding
from shotpick_service.live_selector import LiveSelector
from shotpick_service.outcomes.proposals import Proposal, compared
from shotpick_service.outcomes.selection_id import Provenance
from shotpick_service.pages import first_page
from shotpick_service.review import decisions
from shotpick_service.review.auditor import Auditor, fine_ids, set_fine
from shotpick_service.routes.examples import Limit, Offset
from shotpick_service.service import Service
from shotpick_service.web.access import Need, needs
from shotpick_service.web.routing import InNamespace, guarded_router
from shotpick_service.web.schemas import Acceptance, Amendment, Edited, Status


class ProposalPage(BaseModel):
    """A page of proposed examples."""

    proposals: list[Proposal]
    next: str | None = Field(description="Send it as `after` for the next page.")
    pool_revision: int


class AuditPage(BaseModel):
    """A page of the audit's findings."""

    findings: list[Finding]
    total: int
    pool_revision: int


class FineExamples(BaseModel):
    """The examples that audits leave out."""

    ids: list[str]


def router(service: Service) -> APIRouter:
    routes, auditor = guarded_router("review", "/selectors/{name}"), Auditor()

    def located(name: str, id: str, namespace: str) -> tuple[LiveSelector, str, Provenance]:
        """Find where a proposal came from. The admin need not name its namespace."""
        live, origin = service.recording(name), Provenance.of(id)
        if not (origin and namespace in ("", origin.namespace)):
            raise decisions.no_such_proposal()
        return live, id, origin

    @routes.get("/proposals")
    @needs(Need.KEY)
    async def list_proposals(
        name: str,
        namespace: InNamespace,
        limit: Limit = 100,
        after: Annotated[str, Query(max_length=1024)] = "",
    ) -> ProposalPage:
        """List the examples that feedback suggests, oldest first."""
        live = service.recording(name)
        rows, now = await live.store.page("proposals", namespace, after, limit), live.now
        found = compared(
            await live.recorder.current(rows.values(), namespace), now.view(namespace).pool
        )
        page = await asyncio.to_thread(first_page, found, lambda proposal: proposal.size, limit)
        more = page and await live.store.page("proposals", namespace, page[-1].id, 1)
        return ProposalPage(
            proposals=page, next=page[-1].id if more else None, pool_revision=now.position.revision
        )

    @routes.get("/proposals/dismissed")
    @needs(Need.KEY)
    async def list_dismissed(name: str, namespace: InNamespace, limit: Limit = 100) -> ProposalPage:
        """List the latest proposals that were turned down, to reopen one."""
        found = await decisions.dismissed(live := service.recording(name), namespace, limit)
        page = first_page(found, lambda proposal: proposal.size, limit)
        return ProposalPage(proposals=page, next=None, pool_revision=live.now.position.revision)

    @routes.post("/proposals/{id}/accept")
    @needs(Need.WRITE)
    async def accept_proposal(
        name: str, id: str, namespace: InNamespace, body: Acceptance | None = None
    ) -> Edited:
        """Add a proposal to the pool that it came from, in place of a wrong answer."""
        return await decisions.accept(*located(name, id, namespace), body or Acceptance())

    @routes.delete("/proposals/{id}")
    @needs(Need.WRITE)
    async def dismiss_proposal(
        name: str,
        id: str,
        namespace: InNamespace,
        expected_content: Annotated[str | None, Query(max_length=64)] = None,
    ) -> Status:
        """Turn a proposal down. Its score still counts, but retraining skips its answer."""
        await decisions.dismiss(*located(name, id, namespace), expected_content)
        return Status(status="dismissed")

    @routes.post("/proposals/{id}/reopen")
    @needs(Need.WRITE)
    async def reopen_proposal(
        name: str, id: str, namespace: InNamespace, body: Amendment | None = None
    ) -> Status:
        """Put a decided proposal up for review again, perhaps as it was before an edit."""
        await decisions.reopen(*located(name, id, namespace), body)
        return Status(status="open")

    @routes.get("/audit")
    @needs(Need.KEY)
    async def audit_pool(
        name: str, namespace: InNamespace, limit: Limit = 50, offset: Offset = 0
    ) -> AuditPage:
        """List examples that are probably wrong or harmful, the most suspect first."""
        now = (live := service.find(name)).now
        found = await auditor.findings(live, now, namespace, reuse=offset > 0)
        page = first_page(found[offset:], lambda finding: finding.example.size, limit)
        return AuditPage(findings=page, total=len(found), pool_revision=now.position.revision)

    @routes.get("/audit/fine")
    @needs(Need.KEY)
    async def list_fine(name: str, namespace: InNamespace) -> FineExamples:
        """List the examples that audits leave out."""
        return FineExamples(ids=await fine_ids(service.find(name), namespace))

    @routes.put("/audit/fine/{id:path}")
    @needs(Need.WRITE)
    async def mark_fine(
        name: str,
        id: str,
        namespace: InNamespace,
        expected_revision: Annotated[int | None, Query(ge=0)] = None,
    ) -> Status:
        """Leave an example out of audits until its content changes."""
        await set_fine(service.find(name), namespace, id, fine=True, seen=expected_revision)
        return Status(status="fine")

    @routes.delete("/audit/fine/{id:path}")
    @needs(Need.WRITE)
    async def unmark_fine(name: str, id: str, namespace: InNamespace) -> Status:
        """Let audits list an example again."""
        await set_fine(service.find(name), namespace, id, fine=False)
        return Status(status="audited")

    return routes
