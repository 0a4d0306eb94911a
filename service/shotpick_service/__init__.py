"""The HTTP service. It imports no torch, and reaches no network of its own accord."""

from shotpick_service.app import create_app
from shotpick_service.server import run
from shotpick_service.settings import Settings, parse_bundles

__all__ = ["Settings", "create_app", "parse_bundles", "run"]
