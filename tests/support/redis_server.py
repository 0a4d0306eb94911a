"""A real Redis, configured as the docs ask, that a test can kill, restart and freeze."""

import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import redis

from support.programs import program
from support.servers import wait_for

DURABLE = ("--appendonly", "yes", "--appendfsync", "always", "--maxmemory-policy", "volatile-lru")


class RedisServer:
    def __init__(self, folder, options=DURABLE):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url)
        self._command = [program("redis-server", "redis-server"), "--bind", "127.0.0.1"]
        self._command += ["--port", str(port), "--dir", str(folder), "--save", "", *options]
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_for(self._answers)

    def _answers(self):
        with suppress(redis.RedisError):
            return self.client.dbsize() >= 0

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()
