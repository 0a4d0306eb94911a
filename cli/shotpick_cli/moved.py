"""Import paths of earlier releases, and where each leads now."""

from shotpick.runtime.aliases import OldPaths

OLD_PATHS = OldPaths(
    "shotpick_cli",
    modules={
        "batch": "commands.batch",
        "demo": "commands.demo",
        "evaluate": "commands.evaluate",
        "index": "commands.index",
        "select": "commands.select",
        "serve": "commands.serve",
        "train": "commands.train",
    },
    names={},
    parameters={},
)
