"""Real `shotpick` processes."""

import os
import re
import subprocess
import sys
import tempfile
import time

import httpx

from shotpick import Client
from shotpick_service.web.keys import make_key

COMMAND = [sys.executable, "-m", "shotpick_cli"]
ADMIN_KEY = "admin-key-for-tests"
ADMIN = {"Authorization": f"Bearer {ADMIN_KEY}"}
WRITABLE = {"SHOTPICK_ADMIN_KEY": ADMIN_KEY}


def shotpick(*arguments, command=COMMAND, **kwargs):
    return subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, timeout=600, **kwargs
    )


def client_of(http, namespace=None, **options):
    """A `Client` of the server behind `http`: the admin's, or with that namespace's own key."""
    key = make_key(ADMIN_KEY, namespace, write=True) if namespace else ADMIN_KEY
    return Client(str(http.base_url), **{"api_key": key, "retries": 0, "timeout": 60, **options})


def wait_for(condition, seconds=60):
    """The first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return result


def metric(http, series):
    return float(re.search(rf"^{re.escape(series)} (.+)", http.get("/metrics").text, re.M)[1])


class Server:
    """`shotpick serve` on a free loopback port, in a folder of its own."""

    def __init__(self, *arguments, env=None, command=COMMAND, wait=True, subcommand="serve"):
        self._folder = tempfile.TemporaryDirectory()
        self._log = os.path.join(self._folder.name, "log")
        with open(self._log, "w") as log:
            self.process = subprocess.Popen(
                [*command, subcommand, "--port", "0", *map(str, arguments)],
                stdout=log,
                stderr=log,
                cwd=self._folder.name,
                env={**os.environ, **(env or {})},
            )
        self.url = wait_for(self._address, 300)
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        if wait:
            wait_for(lambda: self.http.get("/readyz").is_success)

    def _address(self):
        assert self.process.poll() is None, self.log
        match = re.search(r"on (http://\S+)", self.log)
        return match and match[1]

    @property
    def log(self):
        with open(self._log) as log:
            return log.read()

    def select(self, query, **options):
        return self.http.post("/select", json={"query": query, **options})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.http.close()
        self._folder.cleanup()
