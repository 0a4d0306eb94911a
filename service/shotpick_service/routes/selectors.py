"""What is being served, and reloading it."""

from fastapi import APIRouter, HTTPException

from shotpick import ShotpickError
from shotpick_service.access import admins
from shotpick_service.edits import StoreError
from shotpick_service.errors import documented
from shotpick_service.schemas import SelectorInfo, SelectorList
from shotpick_service.service import Service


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
    async def reload_selector(name: str) -> SelectorInfo:
        """Load the bundle's folder again, and swap it in. With Redis, every replica follows."""
        live = service.find(name)
        try:
            await live.reload()
        except StoreError:
            raise
        except ShotpickError as error:
            version = live.now.base.manifest.version
            raise HTTPException(409, f"{error}. Version {version} is still being served") from None
        return SelectorInfo.of(live.now.selector)

    return routes
