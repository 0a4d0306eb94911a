"""Selection."""

from fastapi import APIRouter

from shotpick import RequestError, Selection, Selector
from shotpick_service.errors import documented, invalid
from shotpick_service.schemas import BatchRequest, BatchResponse, SelectRequest
from shotpick_service.service import Service


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["select"], responses=documented(404))

    def checked(request: SelectRequest, *location: str | int) -> Selector:
        selector = service.find(request.selector, location)
        try:
            selector.check(request)
        except RequestError as error:
            raise invalid([*location, error.field], error.problem) from None
        return selector

    @routes.post("/select")
    async def select(body: SelectRequest) -> Selection:
        """Ordered demonstrations for one query, and the finished prompt."""
        return await service.select(checked(body), body)

    @routes.post("/select/batch")
    async def select_batch(body: BatchRequest) -> BatchResponse:
        """Several requests at once, answered in order."""
        jobs = [(checked(one, "requests", i), one) for i, one in enumerate(body.requests)]
        return BatchResponse(results=[await service.select(*job) for job in jobs])

    return routes
