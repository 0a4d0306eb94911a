"""What a server is told at start."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shotpick import ShotpickError
from shotpick.device import DeviceChoice

_NAME = re.compile(r"\w[\w.-]{0,127}")


@dataclass(frozen=True)
class Settings:
    bundles: Mapping[str, Path]
    host: str = "127.0.0.1"
    port: int = 8000
    device: DeviceChoice = "auto"
    api_key: str | None = field(default=None, repr=False)
    admin_key: str | None = field(default=None, repr=False)
    redis_url: str | None = field(default=None, repr=False)
    state_dir: Path | None = None
    revision_wait: float = 2.0
    cache: bool = True
    cache_megabytes: int = 32
    cache_ttl: int = 3600
    max_queue: int = 256
    max_batch: int = 32
    max_body_bytes: int | None = None
    """Default: 4 MiB, or 12 MiB if a bundle has images."""
    drain_seconds: int = 20
    log_level: str = "info"
    log_queries: bool = False


def parse_bundles(arguments: Iterable[str]) -> dict[str, Path]:
    """Selector names and folders from `[NAME=]BUNDLE` arguments."""
    bundles: dict[str, Path] = {}
    for argument in arguments:
        name, named, folder = argument.partition("=")
        if not named or Path(argument).exists():
            name, folder = Path(os.path.abspath(argument)).name, argument
        if not _NAME.fullmatch(name):
            raise ShotpickError(
                f"{name!r} cannot name a selector; write NAME={folder}, with a name made of "
                "letters, digits, '.', '_' and '-'"
            )
        if name in bundles:
            raise ShotpickError(f"two bundles are named {name!r}; tell them apart with NAME=BUNDLE")
        bundles[name] = Path(folder)
    return bundles
