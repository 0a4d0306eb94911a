"""Long edit logs, many namespaces, shared encoders and overload.

It uses the demo tickets, so it needs no data. Run it on an idle machine.
"""

import argparse
import asyncio
import base64
import io
import json
import random
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image

import results
from measure import Served, alternate, serving
from shotpick import Example, Selector, build_index, read_examples
from shotpick_cli.commands.demo import TICKETS
from shotpick_service.edits.keyed import pack
from shotpick_service.edits.log import Edit
from shotpick_service.edits.sqlite_log import SqliteLog
from shotpick_training import train
from tables import markdown

SERVE = [sys.executable, "-m", "shotpick_cli", "serve", "--admin-key", "key", "--no-cache"]
ROWS = read_examples(TICKETS)
QUERIES = [f"{row.input} Thanks." for row in ROWS]
MIB = 1 << 20
AT = "/selectors/large"


def client(server: Served, key: str = "key") -> httpx.Client:
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.Client(
        base_url=f"http://127.0.0.1:{server.port}", headers=headers, timeout=120, trust_env=False
    )


def fill(bundle: Path, state: Path, edits: int, size: int) -> None:
    """Write edits as a server does, and let one take them in. Large ones get a namespace each.

    The inputs repeat the tickets', so that they need not all be embedded.
    """
    if state.exists():
        return
    selector, log = Selector.load(bundle), SqliteLog(state, bundle.name, writable=True)
    rng, version = random.Random(0), selector.manifest.version

    async def write() -> None:
        for start in range(0, edits * size, 5000):
            drawn = [row for _ in range(50) for row in rng.sample(ROWS, 100)]
            examples = [
                Example(id=f"e{n}", input=row.input, output=f"{row.output} {n}")
                for n, row in enumerate(drawn, start)
            ]
            rows = selector.model.segment(examples)
            for at in range(0, len(examples), size):
                part = rows.subset(np.arange(at, at + size))
                namespace = f"n{(start + at) // size}" * (size > 1)
                await log.append(
                    Edit(part.examples, namespace=namespace, keyed=pack(part, version))
                )

    asyncio.run(write())
    with serving(*SERVE, bundle, "--state-dir", state):
        while size == 1 and not asyncio.run(log.read(0)).compacted:
            time.sleep(1)


def long_log(bundle: Path, out: Path) -> dict:
    fill(bundle, out / "edited", 100_000, 1)
    shutil.rmtree(out / "none", ignore_errors=True)
    commands = {name: [*SERVE, bundle, "--state-dir", out / name] for name in ("none", "edited")}
    starts = {name: [] for name in commands}
    for name in [*commands] * 3:
        with serving(*commands[name]) as server:
            starts[name].append(server.startup_seconds)
    with ExitStack() as stack:
        clients = {n: client(stack.enter_context(serving(*c))) for n, c in commands.items()}

        def edit(http: httpx.Client, text: str) -> None:
            body = {"examples": [{"input": text, "output": "billing"}]}
            http.post(f"/selectors/{bundle.name}/examples", json=body).raise_for_status()

        times = alternate({n: lambda text, h=h: edit(h, text) for n, h in clients.items()}, QUERIES)
    return {
        "start-up s, with 100,000 single edits": [float(np.median(s)) for s in starts.values()],
        "an edit's ms, after 100,000": [float(np.median(t)) for t in times.values()],
    }


def namespaces(bundle: Path, out: Path) -> dict:
    fill(bundle, out / "spaces", 1000, 100)
    rng = random.Random(0)
    with (
        serving(*SERVE, bundle, "--state-dir", out / "empty") as none,
        serving(*SERVE, bundle, "--state-dir", out / "spaces") as many,
    ):
        plain, spaced = client(none), client(many)

        def within(query: str) -> None:
            body = {"query": query, "namespace": f"n{rng.randrange(1000)}"}
            spaced.post("/select", json=body).raise_for_status()

        contenders = {"none": lambda q: plain.post("/select", json={"query": q}), "many": within}
        times = alternate(contenders, QUERIES * 4)
        return {
            "MB, with 1,000 namespaces of 100": [none.megabytes, many.megabytes],
            "p50 ms, in one of them": [float(np.median(t)) for t in times.values()],
        }


def shared_encoder(bundle: Path, out: Path) -> dict:
    found = []
    for count in (1, 6):
        with serving(
            *SERVE, *(f"s{n}={bundle}" for n in range(count)), "--state-dir", out / "empty"
        ) as server:
            found.append(server.megabytes)
    return {"MB, with six selectors on one encoder": found}


def raw(server: Served, head: str, body: bytes = b"") -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", server.port), 60)
    with suppress(OSError):
        connection.sendall(
            f"POST {head}\r\nHost: x\r\nContent-Type: application/json\r\n\r\n".encode() + body
        )
    return connection


def status(connection: socket.socket) -> int | str:
    with connection, suppress(OSError, IndexError):
        return int(connection.recv(100).split()[1])
    return "closed"


def overload_cases(server: Served) -> dict:
    http, heavy = client(server), {"query": "dog", "max_shots": 64, "explain": True}
    batch, key = (
        {"requests": [{"query": q} for q in QUERIES[:256]]},
        "\r\nAuthorization: Bearer key",
    )

    def post(path: str, body: dict) -> int:
        return http.post(path, json=body).status_code

    def stalled(headers: str) -> list:
        head = f"/select HTTP/1.1{headers}\r\nContent-Length: {4 * MIB}"
        return [*map(status, [raw(server, head, b" " * (4 * MIB - 1)) for _ in range(250)])]

    def together(calls: list[tuple[str, dict]], threads: int) -> list:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda call: post(*call), calls))

    def unread() -> list:
        body = json.dumps(heavy).encode()
        held = [
            raw(server, f"/select HTTP/1.1{key}\r\nContent-Length: {len(body)}", body)
            for _ in range(256)
        ]
        return [*map(status, held[::-1])]

    def wide() -> list:
        rows = [{"input": f"dog {n}", "output": "\U0001f415" * 250_000} for n in range(64)]
        for row in rows:
            post(f"{AT}/examples?namespace=wide", {"examples": [row]})
        return [post("/select", heavy | {"namespace": "wide", "max_shots": n}) for n in (5, 64)]

    def picture() -> dict:
        Image.new("RGBA", (7070, 7070), (9, 9, 9, 99)).save(content := io.BytesIO(), "PNG")
        url = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
        parts = [{"type": "text", "text": "dog"}, {"type": "image_url", "image_url": {"url": url}}]
        return {"messages": [{"role": "user", "content": parts}], "format": "anthropic"}

    def audited() -> list:
        return [http.get("/selectors/answers/audit").status_code]

    def left() -> list:
        body = json.dumps(batch).encode()
        for _ in range(50):
            raw(server, f"/select/batch HTTP/1.1{key}\r\nContent-Length: {len(body)}", body).close()
        return [post("/select", {"query": "dog"})]

    return {
        "256 requests with 1,000 integers as `exclude_ids`": lambda: [
            post(
                "/select/batch", {"requests": [{"query": "a", "exclude_ids": [*range(1000)]}] * 256}
            )
        ],
        "250 stalled uploads of 4 MiB, with no key": lambda: stalled(""),
        "the same with a key": lambda: stalled(key),
        "a header of 32 MiB": lambda: [
            status(raw(server, f"/select HTTP/1.1\r\nX: {'a' * 32 * MIB}"))
        ],
        "a batch of 256 with 64 shots and `explain`": lambda: [
            post("/select/batch", {"requests": [heavy] * 256})
        ],
        "the same as 256 requests that are read late": unread,
        "5 batches of 256 among 200 small requests": lambda: together(
            [("/select/batch", batch), *[("/select", {"query": "dog"})] * 40] * 5, 6
        ),
        "50 batches whose clients leave": left,
        "an earlier user turn of 4 MB": lambda: [
            post(
                "/select",
                {"messages": [{"role": "user", "content": t} for t in ("a b " * 10**6, "dog")]},
            )
        ],
        "a conversation of 290,000 values": lambda: [
            post(
                "/select", {"messages": [{"role": "user", "content": "dog", "x": [[]] * 145}] * 980}
            )
        ],
        "an upsert of 15 examples of 250,000 characters": lambda: [
            post(
                f"{AT}/examples?namespace=a",
                {
                    "examples": [
                        {"input": f"{n} " + "a b " * 62_000, "output": 1} for n in range(15)
                    ]
                },
            )
        ],
        "64 shots of 250,000 four-byte characters, with `explain`": wide,
        "an image of 50 million pixels, to scale down": lambda: [post("/select", picture())],
        "an audit of 20,000 answers to one question": audited,
    }


WATCH = """
import http.client, select, sys, time
server, waits = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1])), []
while not select.select([sys.stdin], [], [], 0.01)[0]:
    began = time.perf_counter()
    server.request("GET", "/healthz")
    server.getresponse().read()
    waits.append(time.perf_counter() - began)
    if len(waits) == 1:
        print(flush=True)
print(max(waits[1:]))
"""
"""Times `/healthz` in a process of its own, which sending the load cannot hold up."""


def overload(bundle: Path, out: Path) -> dict:
    if not (large := out / "large").exists():
        rows = [{"input": row.input, "output": f"{row.input} ".ljust(8000, "x")} for row in ROWS]
        build_index(rows, large)
    if not (answers := out / "answers").exists():
        build_index(
            [{"input": "one question", "output": f"a{n % 1000} b", "id": n} for n in range(20_000)],
            answers,
        )
    found = {}
    for name in overload_cases(Served(0, 0, psutil.Process())):
        shutil.rmtree(state := out / "overloaded", ignore_errors=True)
        bundle = answers if "audit" in name else large
        with serving(
            *SERVE, bundle, "--api-key", "read", "--record", "--state-dir", state
        ) as server:
            command = [sys.executable, "-c", WATCH, str(client(server).base_url.port)]
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            ) as watcher:
                watcher.stdout.readline()
                statuses = Counter(map(str, overload_cases(server)[name]()))
                time.sleep(0.3)
                slowest = float(watcher.communicate(b"stop")[0])
            found[name] = [dict(statuses), round(server.peak_megabytes), round(1000 * slowest)]
    return found


def tables() -> str:
    saved = results.load("serving")
    cases = [
        [name, ", ".join(f"{code} ({count})" for code, count in sorted(statuses.items())), *peaks]
        for name, (statuses, *peaks) in saved.pop("overload", {}).items()
    ]
    pairs = [
        [name, f"{a:.1f}", f"{b:.1f}", f"{b / a:.2f}"]
        for part in saved.values()
        for name, (a, b) in part.items()
    ]
    return markdown("Growth", [["", "without", "with", "times"], *pairs]) + markdown(
        "Overload", [["case", "answers", "peak MB", "slowest `/healthz`, ms"], *cases]
    )


def main() -> None:
    parts = {part.__name__: part for part in (long_log, namespaces, shared_encoder, overload)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/serving"))
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    arguments = parser.parse_args()
    if not (bundle := arguments.out / "tickets").exists():
        train(ROWS, bundle, llm=None)
    for name in arguments.only:
        results.save("serving", name, parts[name](bundle, arguments.out))
    print(tables())


if __name__ == "__main__":
    main()
