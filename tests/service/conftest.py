import threading
from contextlib import ExitStack

import httpx
import pytest
import uvicorn

from shotpick import Selector
from shotpick_service import ServerSettings, create_app
from support.servers import wait_for


@pytest.fixture
def serve_here(knn_bundle):
    """A listening server inside this process, so that a test can hold its inference still."""
    with ExitStack() as stack:

        def start(**settings):
            app = create_app(ServerSettings(**{"bundles": {"topics": knn_bundle}, **settings}))
            server = uvicorn.Server(uvicorn.Config(app, port=0, log_level="warning"))
            thread = threading.Thread(target=server.run, daemon=True)
            thread.start()
            stack.callback(thread.join, 30)
            stack.callback(setattr, server, "should_exit", True)
            wait_for(lambda: server.started)
            url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
            return stack.enter_context(httpx.Client(base_url=url, timeout=30, trust_env=False))

        yield start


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
