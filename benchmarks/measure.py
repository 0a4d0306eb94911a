"""What the speed and scale benchmarks share: timing, servers, and load."""

import asyncio
import itertools
import json
import platform
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import psutil
import uvloop

from shotpick.runtime.device import cpu_count

SHOTS = {"min_shots": 4, "max_shots": 4}
CONNECTIONS = 32
SERVE = (sys.executable, "-m", "shotpick_cli", "serve")
_FIRST = {"query": "hello", "record": False}


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{cpu_count()} cores of {name[1] if name else platform.machine()}"


def alternate(
    contenders: Mapping[str, Callable[[str], object]], queries: Sequence[str], turn: int = 50
) -> dict[str, np.ndarray]:
    """Time each query, in milliseconds.

    Contenders change after every `turn` queries, so that drift hits them alike.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for start in range(0, len(queries), turn):
        for name, select in contenders.items():
            time.sleep(0.05)  # The last contender's threads may still be spinning.
            select("a first call, which is not counted")
            for query in queries[start : start + turn]:
                began = time.perf_counter()
                select(query)
                times[name].append(1000 * (time.perf_counter() - began))
    return {name: np.array(found) for name, found in times.items()}


@dataclass(frozen=True)
class Served:
    port: int
    startup_seconds: float
    process: psutil.Process

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6

    @property
    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6

    def load(self, queries: Sequence[str], seconds: float, path: str = "/select") -> np.ndarray:
        """Milliseconds for each request, with every connection kept busy."""
        bodies = [json.dumps({"query": query, **SHOTS}).encode() for query in queries]
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n".encode()
        requests = itertools.cycle(
            b"%bContent-Length: %d\r\n\r\n%b" % (head, len(b), b) for b in bodies
        )
        times, end = [], time.perf_counter() + seconds

        # A bare client: on two cores, httpx would take more time than the server does.
        async def connection() -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            while (began := time.perf_counter()) < end:
                writer.write(next(requests))
                headers = await reader.readuntil(b"\r\n\r\n")
                assert headers.startswith(b"HTTP/1.1 200"), headers
                await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
                if (now := time.perf_counter()) < end:
                    times.append(1000 * (now - began))
            writer.close()

        async def all_connections() -> None:
            await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))

        uvloop.run(all_connections())
        return np.array(times)


@contextmanager
def serving(*command: object) -> Iterator[Served]:
    """Start a server that takes `--port`. Start-up lasts until its first selection."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words, quiet = [*map(str, command), "--port", str(port)], subprocess.DEVNULL
    with httpx.Client(timeout=600, trust_env=False) as http:
        began = time.perf_counter()
        process = subprocess.Popen(words, stdout=quiet, stderr=quiet)
        try:
            while True:
                assert process.poll() is None, f"{' '.join(words)} ended"
                try:
                    http.post(f"http://127.0.0.1:{port}/select", json=_FIRST)
                    break
                except httpx.ConnectError:
                    time.sleep(0.05)
            yield Served(port, time.perf_counter() - began, psutil.Process(process.pid))
        finally:
            process.terminate()
            process.wait()
