"""The HTTP service. It imports no torch, and reaches no network of its own accord."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shotpick_service.moved import OLD_PATHS
from shotpick_service.settings import ServerSettings, Settings, parse_bundles

if TYPE_CHECKING:
    from shotpick_service.app import create_app
    from shotpick_service.server import run

__all__ = ["ServerSettings", "Settings", "create_app", "parse_bundles", "run"]
_old_path = OLD_PATHS.install()


def __getattr__(name: str) -> Any:
    """Every command reads the settings, and only `serve` should wait for FastAPI to load."""
    if name not in __all__:
        return _old_path(name)
    return getattr(import_module("shotpick_service.server"), name)
