"""Import paths of earlier releases, and where each leads now."""

from shotpick.runtime.aliases import OldPaths

OLD_PATHS = OldPaths(
    "shotpick_service",
    modules={
        "access": "web.access",
        "errors": "web.errors",
        "logs": "monitoring.logs",
        "metrics": "monitoring.metrics",
        "middleware": "web.middleware",
        "schemas": "web.schemas",
    },
    names={},
    parameters={},
)
