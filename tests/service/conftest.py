import threading
from contextlib import ExitStack

import httpx
import pytest
import uvicorn

from shotpick import Selector
from shotpick_service import ServerSettings, create_app
from support.browsing import browser, visit  # noqa: F401
from support.redis_server import DURABLE, RedisServer
from support.rows import topic_rows
from support.servers import ADMIN, ADMIN_KEY, wait_for


@pytest.fixture
def serve_here(knn_bundle):
    """A listening server inside this process, so that a test can hold its inference still."""
    servers = []
    with ExitStack() as stack:

        def start(**settings):
            app = create_app(ServerSettings(**{"bundles": {"topics": knn_bundle}, **settings}))
            server = uvicorn.Server(uvicorn.Config(app, port=0, log_level="warning"))
            servers.append(server)
            thread = threading.Thread(target=server.run, daemon=True)
            thread.start()
            stack.callback(thread.join, 30)
            wait_for(lambda: server.started)
            url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
            http = stack.enter_context(httpx.Client(base_url=url, timeout=30, trust_env=False))
            http.stop = lambda: (setattr(server, "should_exit", True), thread.join(30))
            return http

        yield start
        for server in servers:
            server.should_exit = True


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    """The settings that choose each store in turn."""
    if request.param == "sqlite":
        yield {"state_dir": tmp_path / "state"}
    else:
        with RedisServer(tmp_path, (*DURABLE, "--rdbcompression", "no")) as redis:
            yield {"state_dir": tmp_path / "state", "redis_url": redis.url}


@pytest.fixture
def operate(serve_here, make_bundle, tmp_path):
    """Starts a recording server on `tmp_path/topics`, and gives the admin's HTTP client."""

    def start(rows=None, **settings):
        if rows is not None or not (tmp_path / "topics").exists():
            make_bundle(topic_rows(12) if rows is None else rows, tmp_path / "topics")
        usual = {"record": True, "admin_key": ADMIN_KEY, "state_dir": tmp_path / "state"}
        http = serve_here(**{"bundles": {"topics": tmp_path / "topics"}, **usual, **settings})
        http.headers.update(ADMIN)
        return http

    return start


class Valve:
    """While closed, inference waits. `batches` lists the size of each batch that reached it."""

    def __init__(self):
        self.batches = []
        self._open = threading.Event()
        self.open, self.close = self._open.set, self._open.clear
        self.open()

    def through(self, size):
        self.batches.append(size)
        assert self._open.wait(60)


@pytest.fixture
def valve(monkeypatch, serve_here):
    valve, run = Valve(), Selector.run

    def held(self, requests, *args):
        valve.through(len(requests))
        return run(self, requests, *args)

    monkeypatch.setattr(Selector, "run", held)
    yield valve
    valve.open()
