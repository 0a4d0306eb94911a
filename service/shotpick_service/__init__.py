"""The HTTP service. It imports no torch, and reaches no network of its own accord."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shotpick_service.settings import ServerSettings, parse_bundles

if TYPE_CHECKING:
    from shotpick_service.app import create_app
    from shotpick_service.server import run

__all__ = ["ServerSettings", "create_app", "parse_bundles", "run"]


def __getattr__(name: str) -> Any:
    """Import the server on first use, so that only `serve` waits for FastAPI to load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("shotpick_service.server"), name)
