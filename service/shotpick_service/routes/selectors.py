"""What is being served, and reloading it."""

from fastapi import APIRouter, HTTPException

from shotpick import ShotpickError
from shotpick_service.edits import StoreError
from shotpick_service.service import Service
from shotpick_service.web.access import admins
from shotpick_service.web.errors import documented
from shotpick_service.web.schemas import Revision, SelectorInfo, SelectorList


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["selectors"])

    @routes.get("/selectors")
    async def list_selectors() -> SelectorList:
        """Every selector's version, pool size, device and training summary."""
        served = service.selectors.values()
        return SelectorList(selectors=[SelectorInfo.of(live.now.selector) for live in served])

    @routes.get("/selectors/{name}", responses=documented(404))
    async def get_selector(name: str) -> SelectorInfo:
        """One selector's version, pool size, device and training summary."""
        return SelectorInfo.of(service.find(name).now.selector)

    @routes.post(
        "/selectors/{name}/reload",
        dependencies=admins(service.settings),
        responses=documented(401, 403, 404, 409, 503),
    )
    async def reload_selector(name: str, force: bool = False) -> SelectorInfo:
        """Load the bundle's folder again, and swap it in. With Redis, every replica follows.

        A bundle that seems to be for another task is refused without `force`.
        """
        live = service.find(name)
        try:
            await live.reload(force=force)
        except StoreError:
            raise
        except ShotpickError as error:
            version = live.now.base.manifest.version
            raise HTTPException(409, f"{error}. Version {version} is still being served") from None
        return SelectorInfo.of(live.now.selector)

    @routes.post(
        "/selectors/{name}/purge",
        dependencies=admins(service.settings),
        responses=documented(401, 403, 404, 503),
    )
    async def purge_selector(name: str) -> Revision:
        """Compact the edit log now, and clear removed and replaced examples from its store."""
        return Revision(pool_revision=await service.find(name).compact(scrub=True))

    return routes
