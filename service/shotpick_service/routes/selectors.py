"""The routes that describe, reload and purge selectors."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from shotpick_service.live_selector import LiveSelector
from shotpick_service.review.decisions import forget_removed
from shotpick_service.service import Service, versions_explained
from shotpick_service.web.access import Need, needs
from shotpick_service.web.routing import guarded_router
from shotpick_service.web.schemas import Revision, SelectorInfo, SelectorList


class Access(BaseModel):
    """What a key allows on this server."""

    role: Literal["anonymous", "reader", "customer", "admin"]
    namespace: str = Field(description="The only one that a customer's key works in.")
    write: bool
    recording: bool = Field(description="Whether the server runs with --record.")
    gateway: bool = Field(description="Whether it runs with --upstream.")


def described(live: LiveSelector) -> SelectorInfo:
    return SelectorInfo.of(live.now.selector, live.now.position.revision)


def router(service: Service) -> APIRouter:
    routes = guarded_router("selectors")

    @routes.get("/access")
    @needs(Need.SHARED)
    async def get_access(http: Request) -> Access:
        """Say what the request's key allows."""
        return Access(
            **http.scope["caller"]._asdict(),
            recording=service.settings.record,
            gateway=bool(service.settings.upstream),
        )

    @routes.get("/selectors")
    @needs(Need.SHARED)
    async def list_selectors(http: Request) -> SelectorList:
        """List every selector's version, pool size, device and training summary."""
        return SelectorList(
            selectors=[
                described(s)
                for s in service.selectors.values()
                if s.is_open_to(http.scope["caller"])
            ]
        )

    @routes.get("/selectors/{name}")
    @needs(Need.SHARED)
    async def get_selector(name: str) -> SelectorInfo:
        """Give one selector's version, pool size, device and training summary."""
        return described(service.find(name))

    @routes.post("/selectors/{name}/reload")
    @needs(Need.ADMIN)
    async def reload_selector(name: str, force: bool = False) -> SelectorInfo:
        """Load the bundle's folder again, and make it the default on every replica.

        `force` takes a bundle that seems to be for another task, or that the guard has stopped.
        """
        live = service.find(name)
        with versions_explained(live):
            await live.rollout.reload(force=force)
        info, weights = described(live), live.rollout.traffic.weights
        if weights and (share := weights.get(info.version, 0)) < 1:
            info.warnings = [
                f"traffic is split, and version {info.version} gets {share:.0%} of it; change or "
                "end the split to give it more"
            ]
        return info

    @routes.post("/selectors/{name}/purge")
    @needs(Need.ADMIN)
    async def purge_selector(name: str) -> Revision:
        """Clear removed and replaced examples from the stores and from every version's files."""
        live = service.find(name)
        async with service.erasing.taking(""):
            with versions_explained(live):
                warnings = await live.rollout.redact()
            await forget_removed(live)
            return Revision(
                pool_revision=await service.scrub(live, None), warnings=warnings or None
            )

    return routes
