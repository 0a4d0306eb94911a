"""What is being served."""

from fastapi import APIRouter

from shotpick_service.errors import documented
from shotpick_service.schemas import SelectorInfo, SelectorList
from shotpick_service.service import Service


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["selectors"])

    @routes.get("/selectors")
    async def list_selectors() -> SelectorList:
        """Every selector's version, pool size, device and training summary."""
        return SelectorList(selectors=[SelectorInfo.of(s) for s in service.selectors.values()])

    @routes.get("/selectors/{name}", responses=documented(404))
    async def get_selector(name: str) -> SelectorInfo:
        """One selector's version, pool size, device and training summary."""
        return SelectorInfo.of(service.find(name))

    return routes
