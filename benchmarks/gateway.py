"""What the gateway adds to a selection's time, and what open streams cost.

The upstream is a mock on loopback, and the pool is the demo's. Run it on an idle machine.
"""

import argparse
import asyncio
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx
import numpy as np
import uvloop
from aiohttp import ClientSession, TCPConnector, web

import results
from measure import SERVE, alternate, hardware, serving
from shotpick import build_index, read_examples
from shotpick_cli.commands.demo import TICKETS
from tables import markdown

CHAT, STREAMS, EVENTS_A_SECOND = "/v1/chat/completions", 200, 10
EVENT = b'data: {"choices":[{"index":0,"delta":{"content":"word "}}]}\n\n'


async def mock_reply(request: web.Request) -> web.StreamResponse:
    if not (await request.json()).get("stream"):
        return web.json_response({"choices": [{"index": 0, "message": {"content": "billing"}}]})
    reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await reply.prepare(request)
    while True:
        await reply.write(EVENT)
        await asyncio.sleep(1 / EVENTS_A_SECOND)


def asking(query: str) -> dict:
    return {"messages": [{"role": "user", "content": query}]}


async def hold_streams(url: str, opened: threading.Event, done: threading.Event) -> None:
    async def drain(reply) -> None:
        async for _ in reply.content.iter_any():
            pass

    async with ClientSession(connector=TCPConnector(limit=0)) as session:
        body = asking("I was charged twice") | {"stream": True}
        readers = [
            asyncio.create_task(drain(await session.post(url, json=body))) for _ in range(STREAMS)
        ]
        opened.set()
        await asyncio.to_thread(done.wait)
        assert not any(reader.done() for reader in readers)
        for reader in readers:
            reader.cancel()


def select_ms(http: httpx.Client, url: str, queries: list[str]) -> list[float]:
    """The server's own times, since this process is busy reading the streams."""
    timings = (http.post(f"{url}/select", json=asking(q)).headers["server-timing"] for q in queries)
    return np.percentile([float(t.rpartition("=")[2]) for t in timings], [50, 99]).round(2).tolist()


def measure(bundle: Path) -> dict:
    queries = [
        f"{row.input} {thanks}" for thanks in ("Thanks.", "Bye.") for row in read_examples(TICKETS)
    ]
    with (
        serving(sys.executable, __file__) as mock,
        serving(*SERVE, bundle, "--no-cache", "--upstream", mock.url) as server,
        httpx.Client(trust_env=False) as http,
    ):
        urls = {
            "upstream": mock.url + CHAT,
            "select": f"{server.url}/select",
            "gateway": server.url + CHAT,
        }
        assert (
            http.post(urls["gateway"], json=asking("hello")).headers["x-shotpick-status"]
            == "selected"
        )
        times = alternate(
            {n: lambda q, u=url: http.post(u, json=asking(q)) for n, url in urls.items()}, queries
        )
        found = {name: round(float(np.median(own)), 2) for name, own in times.items()}
        found["added"] = round(float(np.median(times["gateway"] - times["select"])), 2)
        idle = [round(server.megabytes), *select_ms(http, server.url, queries)]
        opened, done = threading.Event(), threading.Event()
        holder = threading.Thread(
            target=uvloop.run, args=[hold_streams(urls["gateway"], opened, done)]
        )
        holder.start()
        assert opened.wait(60)
        time.sleep(1)
        busy = [round(server.megabytes), *select_ms(http, server.url, queries)]
        done.set()
        holder.join()
    return {"machine": hardware(), "p50 ms": found, "idle": idle, "streaming": busy}


def tables() -> str:
    found = results.load("gateway")["demo"]
    streams = [["no stream", *found["idle"]], [f"{STREAMS} streams", *found["streaming"]]]
    return markdown("p50 ms", [[*found["p50 ms"]], [*found["p50 ms"].values()]]) + markdown(
        "Open streams", [["", "MB", "`/select` p50 ms", "p99 ms"], *streams]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help="be the mock upstream")
    if port := parser.parse_args().port:
        (app := web.Application()).router.add_post(CHAT, mock_reply)
        web.run_app(app, host="127.0.0.1", port=port, access_log=None, loop=uvloop.new_event_loop())
    else:
        with tempfile.TemporaryDirectory() as folder:
            build_index(TICKETS, bundle := Path(folder, "tickets"))
            results.save("gateway", "demo", measure(bundle))
        print(tables())
