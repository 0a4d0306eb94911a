"""What a server is told at start."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import Field, StringConstraints, field_validator
from pydantic.dataclasses import dataclass

from shotpick import ShotpickError
from shotpick.runtime.device import DeviceChoice

_NAME = re.compile(r"\w[\w.-]{0,127}")
_URL = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?(?:/[^\s?#]*)?")


def _option(default: Any, text: str, **rules: Any) -> Any:
    return Field(default, description=text, **rules)


Secret = Annotated[str, StringConstraints(strip_whitespace=True)] | None
"""Secrets that were read from files often end in a newline."""


@dataclass(frozen=True)
class ServerSettings:
    """A server's settings.

    Each field but `bundles` is an option of `shotpick serve`, and a `SHOTPICK_*` variable.
    """

    bundles: Mapping[str, Path]
    host: str = _option("127.0.0.1", "The address to listen on.")
    port: int = _option(8000, "The port to listen on. 0 takes a free one.", ge=0, le=65535)
    device: DeviceChoice = _option("auto", "cuda fails without a GPU.")
    api_key: Secret = _option(
        None, "The read key. With it set, every caller needs a key.", repr=False
    )
    admin_key: Secret = _option(None, "Turns on edits and reloads.", repr=False)
    redis_url: Secret = _option(
        None, "Share edits, reloads and the cache between replicas.", repr=False
    )
    state_dir: Path | None = _option(
        None,
        "For edits and outcomes. Default: .shotpick-state beside the bundle, or for calls here.",
    )
    revision_wait: float = _option(2.0, "Seconds that min_revision waits.", ge=0)
    cache: bool = _option(True, "Cache no response.")
    """The command has it as `--no-cache`."""
    cache_megabytes: int = _option(32, "The size of the cache in this process.", ge=1)
    cache_ttl: int = _option(3600, "Seconds that a response stays cached in Redis.", ge=1)
    max_queue: int = _option(256, "How many selections may wait. More get 429.", ge=1)
    max_batch: int = _option(32, "The most selections that run in one batch.", ge=1)
    max_body_bytes: int | None = _option(
        None, "A larger request gets 413. Default: 4 MiB, or 12 with images.", ge=1
    )
    drain_seconds: int = _option(20, "How long SIGTERM waits for open requests.", ge=0)
    log_level: str = _option(
        "info",
        "debug, info, warning or error. info logs requests.",
        pattern="(?i)^(debug|info|warning|error|critical)$",
    )
    log_queries: bool = _option(False, "Put query text in the log.")
    redis_password: Secret = _option(
        None, "Redis's password, in place of one in the URL. Any characters.", repr=False
    )
    upload_seconds: float = _option(
        15.0, "Time allowed to send a request, or to read a large response.", gt=0
    )
    max_inflight_bytes: int = _option(
        32 << 20, "Bytes of large bodies held at once, before 429.", ge=1
    )
    max_response_bytes: int | None = _option(
        None, "A larger selection or batch gets 422. Default: 20 MiB, or 48 with images.", ge=1
    )
    record: bool = _option(False, "Store selections, with their queries, and take feedback.")
    keep: str | None = _option(None, "A regular expression for text that recorded calls keep.")
    keep_values: bool = _option(False, "Record traffic as it is, with nothing masked.")
    record_days: float | None = _option(
        None,
        "How long outcomes stay. Default: 30, or without --record as last set.",
        gt=0,
        le=36500,
    )
    record_limit: int = _option(1_000_000, "The most records kept for one namespace.", ge=1)
    namespace_megabytes: int = _option(
        32, "A namespace's quota, each for its examples, its records and its feedback.", ge=1
    )
    outcome_megabytes: int | None = _option(
        None,
        "The shared pool's quota for records, and for feedback. Default: 2048; in Redis 96.",
        ge=1,
    )
    propose_distance: float = _option(
        0.25, "A good answer this far from every example is proposed.", ge=0, le=2
    )

    upstream: str | None = _option(
        None, "Turns the gateway on: a provider's base URL, such as https://api.openai.com/v1."
    )
    upstream_timeout: float = _option(600.0, "Seconds that the upstream may be silent.", gt=0)
    select_timeout: float = _option(
        1.0, "Seconds after which the gateway sends a request on without examples.", gt=0
    )
    skip_llm_above: float | None = _option(
        None, "Answer a call that names its selector with a label of this confidence.", gt=0, le=1
    )
    skip_llm: bool = _option(
        False, "Answer calls of a learned kind from its certified threshold on. Implies --record."
    )
    check_share: float = _option(
        0.02, "The share of sure calls that go to the LLM anyway, as a check.", gt=0, le=1
    )
    every_call: bool = _option(False, "Add examples also to calls that do not name the selector.")
    price: str | None = _option(
        None,
        "The upstream's dollars for a million tokens, as IN,OUT[,CACHED[,CACHE_WRITE]].",
        pattern=r"^\d+(\.\d+)?(,\d+(\.\d+)?){1,3}$",
    )

    @field_validator("upstream")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if url and not _URL.fullmatch(url):
            raise ValueError("must look like https://api.openai.com/v1, with no key and no query")
        return url or None

    def __post_init__(self) -> None:
        if not (self.bundles or self.upstream):
            raise ShotpickError("name a bundle to serve, or give --upstream to forward calls")
        if self.skip_llm and not self.upstream:
            raise ShotpickError("--skip-llm is for the gateway, so it needs --upstream")
        object.__setattr__(self, "record", self.record or self.skip_llm)

    @property
    def kept_seconds(self) -> float:
        """How long outcomes stay."""
        return 86_400 * (self.record_days or 30)

    def outcome_bytes(self, namespace: str) -> int:
        """Return a namespace's quota for its records, which is also that for its feedback."""
        shared = self.outcome_megabytes or (96 if self.redis_url else 2048)
        return (self.namespace_megabytes if namespace else shared) << 20

    @property
    def redis(self) -> str | None:
        """The URL, with the password in it."""
        if not (self.redis_url and self.redis_password):
            return self.redis_url
        scheme, _, rest = self.redis_url.partition("://")
        login, _, place = rest.rpartition("@")
        return f"{scheme}://{login.partition(':')[0]}:{quote(self.redis_password, safe='')}@{place}"


def parse_bundles(arguments: Iterable[str]) -> dict[str, Path]:
    """Turn `[NAME=]BUNDLE` arguments into selectors' names and folders."""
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
