"""`shotpick serve`. Every option is also a `SHOTPICK_*` variable."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from shotpick.device import DeviceChoice


def _option(name: str, text: str, *flags: str, **limits: Any) -> Any:
    return Option(*flags, envvar=f"SHOTPICK_{name}", help=text, **limits)


Host = Annotated[str, _option("HOST", "The address to listen on.")]
Port = Annotated[int, _option("PORT", "0 takes a free one.", min=0, max=65535)]


def serve(
    bundles: Annotated[
        list[str],
        Argument(
            metavar="[NAME=]BUNDLE...",
            envvar="SHOTPICK_BUNDLES",
            help="A selector is named after its folder unless NAME= is given.",
        ),
    ],
    host: Host = "127.0.0.1",
    port: Port = 8000,
    device: Annotated[DeviceChoice, _option("DEVICE", "cuda fails without a GPU.")] = "auto",
    api_key: Annotated[str | None, _option("API_KEY", "Guards selection and examples.")] = None,
    admin_key: Annotated[str | None, _option("ADMIN_KEY", "Turns on edits and reloads.")] = None,
    redis_url: Annotated[
        str | None, _option("REDIS_URL", "Share edits, reloads and the cache between replicas.")
    ] = None,
    state_dir: Annotated[
        Path | None, _option("STATE_DIR", "For edits. Default: .shotpick-state beside the bundle.")
    ] = None,
    revision_wait: Annotated[
        float, _option("REVISION_WAIT", "Seconds that min_revision waits.", min=0)
    ] = 2,
    no_cache: Annotated[bool, _option("NO_CACHE", "Cache no response.", "--no-cache")] = False,
    cache_megabytes: Annotated[int, _option("CACHE_MEGABYTES", "In process.", min=1)] = 32,
    cache_ttl: Annotated[int, _option("CACHE_TTL", "Seconds, in Redis.", min=1)] = 3600,
    max_queue: Annotated[int, _option("MAX_QUEUE", "Selections held before 429.", min=1)] = 256,
    max_batch: Annotated[int, _option("MAX_BATCH", "Selections run together.", min=1)] = 32,
    max_body_bytes: Annotated[
        int | None,
        _option("MAX_BODY_BYTES", "More gets 413. Default: 4 MiB, or 12 with images.", min=1),
    ] = None,
    drain_seconds: Annotated[
        int, _option("DRAIN_SECONDS", "How long SIGTERM waits for open requests.", min=0)
    ] = 20,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], _option("LOG_LEVEL", "info logs requests.")
    ] = "info",
    log_queries: Annotated[
        bool, _option("LOG_QUERIES", "Put query text in the log.", "--log-queries")
    ] = False,
    try_query: Annotated[
        str | None, _option("TRY_QUERY", "Print a curl line with this query.")
    ] = None,
) -> None:
    """Serve POST /select for one or more bundles."""
    from shotpick_service import Settings, parse_bundles, run

    settings = Settings(
        parse_bundles(bundles),
        host=host,
        port=port,
        device=device,
        api_key=api_key and api_key.strip(),  # Secrets read from files often end in a newline.
        admin_key=admin_key and admin_key.strip(),
        redis_url=redis_url and redis_url.strip(),
        state_dir=state_dir,
        revision_wait=revision_wait,
        cache=not no_cache,
        cache_megabytes=cache_megabytes,
        cache_ttl=cache_ttl,
        max_queue=max_queue,
        max_batch=max_batch,
        max_body_bytes=max_body_bytes,
        drain_seconds=drain_seconds,
        log_level=log_level,
        log_queries=log_queries,
    )
    run(settings, try_query)
