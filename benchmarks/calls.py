"""How long the console's Calls screen waits for the server, with 100,000 recorded calls.

The calls are generated, and recorded by the gateway's own code. It needs `redis-server`.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import results
from shotpick import read_examples
from shotpick.traffic.calls import Question
from shotpick_cli.commands.demo import TICKETS
from shotpick_service import ServerSettings
from shotpick_service.calls.log import CallLog
from shotpick_service.monitoring.metrics import Metrics
from tables import markdown

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.redis_server import RedisServer
from support.servers import ADMIN, WRITABLE, Server

RECORDS, NOWHERE = 100_000, "http://127.0.0.1:9/v1"


async def record(settings: ServerSettings) -> None:
    log, tickets = CallLog(settings, Metrics([])), read_examples(TICKETS)
    await log.poll()
    for number in range(RECORDS):
        ticket, system = tickets[number % len(tickets)], f"Sort tickets by {'abcde'[number % 5]}."
        question = Question("m", system, ticket.input, None, [], {}, learnable=True)
        log.keep(log.new_id(""), question, ticket.output, {"namespace": "", "status": "passed"})
        if number % 1000 == 999:
            await log.flush()


def measure(store: dict) -> dict:
    asyncio.run(record(ServerSettings({}, upstream=NOWHERE, record=True, **store)))
    options = [part for name, one in store.items() for part in (f"--{name.replace('_', '-')}", one)]
    with Server("--upstream", NOWHERE, "--record", *options, env=WRITABLE) as server:
        times = []
        for _ in range(30):
            began = time.perf_counter()
            for route in ("/calls/summary", "/calls"):
                server.http.get(route, headers=ADMIN).raise_for_status()
            times.append(1000 * (time.perf_counter() - began))
    return {"median": round(median(times)), "slowest": round(max(times))}


def tables() -> str:
    rows = ([store, *found.values()] for store, found in results.load("calls").items())
    return markdown("Calls", [["store", "median ms", "slowest of 30"], *rows])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as redis:
        results.save("calls", "SQLite", measure({"state_dir": Path(folder, "state")}))
        results.save("calls", "Redis", measure({"redis_url": redis.url}))
    print(tables())
