"""Running the application under Uvicorn."""

import gc
import json
import shlex
import signal
import socket
from urllib.parse import quote

import uvicorn

from shotpick import ShotpickError
from shotpick_service.app import create_app
from shotpick_service.monitoring.logs import log_as_json
from shotpick_service.settings import ServerSettings
from shotpick_service.web.protocol import BoundedHeaders

_OBJECTS_BETWEEN_COLLECTIONS = 10_000


def run(settings: ServerSettings, try_query: str | None = None, *, print_key: bool = False) -> None:
    """Serve until a signal ends it. Prints the address on standard output once it listens."""
    log_as_json(settings.log_level)
    app = create_app(settings)
    listener = _listen(settings.host, settings.port)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"http://{host}:{listener.getsockname()[1]}"
    print(f"Serving {', '.join(settings.bundles) or 'the gateway'} on {url}", flush=True)
    if print_key and settings.admin_key:  # A browser sends no fragment to any server.
        print(f"Open the console:\n  {url}/#key={quote(settings.admin_key, safe='')}", flush=True)
    if try_query:
        body = shlex.quote(json.dumps({"query": try_query}))
        print(
            f"Try it:\n  curl {url}/select -H 'Content-Type: application/json' -d {body}",
            flush=True,
        )
    config = uvicorn.Config(
        app,
        http=BoundedHeaders,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,  # Longer than load balancers', so that they close first.
        timeout_graceful_shutdown=settings.drain_seconds,
    )
    server = uvicorn.Server(config)
    # Requests free their objects as they end, so the usual frequent collections find nothing.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # After draining, Uvicorn raises the signal again. A clean drain should exit with status 0.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ShotpickError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
