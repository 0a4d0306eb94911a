"""The FastAPI application."""

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline

from shotpick import __version__
from shotpick_service.routes import (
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
from shotpick_service.web.errors import handle_errors, known_parameters
from shotpick_service.web.middleware import Observed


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
    app.add_middleware(select.DirectSelect, service)
    app.add_middleware(Observed, service.metrics, settings.max_body_bytes or usual, settings)
    for module in (select, selectors, examples, outcomes, review, rollouts):
        app.include_router(module.router(service), dependencies=[Depends(known_parameters)])
    app.include_router(operations.router(service))
    app.include_router(playground.router())
    return app
