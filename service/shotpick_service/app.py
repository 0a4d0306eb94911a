"""The FastAPI application."""

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from shotpick import __version__
from shotpick_service.answering import Answering
from shotpick_service.errors import handle_errors
from shotpick_service.routes import (
    calls,
    examples,
    operations,
    outcomes,
    playground,
    review,
    rollouts,
    select,
    selectors,
)
from shotpick_service.service import Service
from shotpick_service.settings import ServerSettings
from shotpick_service.web.limits import Limited
from shotpick_service.web.middleware import Observed
from shotpick_service.web.routing import GuardedRoute


def create_app(settings: ServerSettings) -> FastAPI:
    """Load every bundle, and return the application that serves them."""
    service = Service(settings)
    app = FastAPIOffline(
        title="Shotpick",
        version=__version__,
        summary="Which few-shot examples go into a prompt, in what order, and how many.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=lambda app: service.running(),
    )
    app.state.service = service
    handle_errors(app)
    images = any(live.now.base.manifest.template.images for live in service.selectors.values())
    usual = (12 if images else 4) << 20
    answering = Answering(service)
    app.add_middleware(select.DirectSelect, service, answering)
    app.add_middleware(Limited, settings, most := settings.max_body_bytes or usual)
    if settings.upstream:
        from shotpick_service.gateway.exchange import Gateway  # Its HTTP client takes memory.

        app.add_middleware(Gateway, service, answering, most)
    app.add_middleware(Observed, service.metrics, service.tracing)
    app.router.route_class = GuardedRoute
    app.include_router(select.router(service, answering))
    for module in (selectors, examples, outcomes, calls, review, rollouts, operations):
        app.include_router(module.router(service))
    app.include_router(playground.router())
    return app
