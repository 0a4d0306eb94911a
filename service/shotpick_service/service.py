"""The selectors that one process serves."""

import asyncio

from shotpick import Selection, Selector
from shotpick_service.errors import invalid, not_found
from shotpick_service.metrics import Metrics
from shotpick_service.schemas import SelectRequest
from shotpick_service.settings import Settings


class Service:
    def __init__(self, settings: Settings) -> None:
        self.metrics = Metrics()
        self.selectors = {
            name: Selector.load(path, device=settings.device, name=name)
            for name, path in settings.bundles.items()
        }

    def find(self, name: str | None, location: tuple[str | int, ...] = ()) -> Selector:
        names = ", ".join(self.selectors)
        if name is None:
            if len(self.selectors) > 1:
                raise invalid([*location, "selector"], f"is required; use one of: {names}")
            return next(iter(self.selectors.values()))
        if name not in self.selectors:
            raise not_found(f"there is no selector {name!r}; use one of: {names}")
        return self.selectors[name]

    async def select(self, selector: Selector, request: SelectRequest) -> Selection:
        (selection,) = await asyncio.to_thread(selector.run, [request])
        self.metrics.selections.labels(selector.name, selection.stop_reason).inc()
        return selection
