"""`shotpick demo --task traffic`: from recorded calls to skipped ones, on a mock provider."""

import json
import random
import signal
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx

from shotpick import Client, Example, ShotpickError, read_examples

MODEL = "mock-model"
_RECORDED, _LATER, _PRICE = 1000, 400, "2,8"
_OPENINGS = ("", "Hi. ", "Hello. ", "One more thing. ", "Sorry to bother you. ")
_CLOSINGS = ("", " Thanks!", " Please help.", " Regards, Hannah Weiss", " My order is KX-48213.")
_COMMAND = [sys.executable, "-m", "shotpick_cli"]


class MockProvider(ThreadingHTTPServer):
    """Speaks OpenAI's chat API. It is no LLM: it looks a ticket's queue up in the demo's file."""

    def __init__(self, tickets: list[Example]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tickets, self.url = tickets, f"http://127.0.0.1:{self.server_port}/v1"

    def answer(self, body: dict[str, Any]) -> str:
        asked = str(body["messages"][-1]["content"])
        queue = next((one.output for one in self.tickets if str(one.input) in asked), None)
        if "response_format" in body and queue:
            return json.dumps({"queue": queue})
        return f"This is a mock provider. It was sent {len(asked)} characters: {asked[-40:]}"


class _Handler(BaseHTTPRequestHandler):
    server: MockProvider

    def do_POST(self) -> None:
        body = json.loads(content := self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", "content": (text := self.server.answer(body))}
        usage = {"prompt_tokens": len(content) // 4, "completion_tokens": len(text) // 4}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"model": MODEL, "choices": choices, "usage": usage}).encode())

    def log_message(self, *_: object) -> None:
        """Print nothing."""


def run(tickets_file: Path, out: Path, where: list[str], key: str, shown_key: list[str]) -> None:
    """Record, learn and skip, and then keep serving until it is interrupted."""
    tickets = read_examples(tickets_file)
    provider, calls = MockProvider(tickets), _calls(tickets)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # So that the server is ended too.
    options = ["--upstream", provider.url, "--state-dir", str(out / ".state"), "--price", _PRICE]
    print("The provider here is a mock, and the tickets are model-written. No LLM is called.")
    print("\n1. Record: shotpick serve --upstream URL --record", flush=True)
    with _serving([*options, "--record", "--port", "0"]) as (_, url):
        print(f"   {_send(url, calls, _RECORDED)}")
        print(f"\n2. Learn: shotpick learn {url} --out {out}", flush=True)
        if subprocess.call([*_COMMAND, "learn", url, "--out", str(out), "--price", _PRICE]):
            raise ShotpickError("learning failed")
    print(f"\n3. Skip: shotpick serve {out}/* --upstream URL --skip-llm", flush=True)
    bundles = sorted(str(path.parent) for path in out.glob("[!.]*/manifest.json"))
    with _serving([*bundles, *options, "--skip-llm", *where, *shown_key]) as (server, url):
        print(f"   {_send(url, calls, _LATER)}")
        _review(
            Client(
                url,
                api_key=key,
                selector=next(Path(b).name for b in bundles if "queue" in Path(b).name),
            ),
            tickets,
        )
        print(f"\nServing on {url}", flush=True)
        assert server.stdout
        for line in server.stdout:
            print(line, end="", flush=True)


@contextmanager
def _serving(options: list[str]) -> Iterator[tuple["subprocess.Popen[str]", str]]:
    command = [*_COMMAND, "serve", *options, "--log-level", "warning"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            if not (url := server.stdout.readline().rpartition(" on ")[2].strip()):
                raise ShotpickError("the server did not start")
            yield server, url
        finally:
            server.terminate()


def _calls(tickets: list[Example]) -> Iterator[dict[str, Any]]:
    """Yield an application's calls without end. Most sort a ticket, and a few summarise one."""
    rng, queues = random.Random(0), sorted({str(one.output) for one in tickets})
    schema = {"type": "object", "properties": {"queue": {"enum": queues}}, "required": ["queue"]}
    sorting = {"type": "json_schema", "json_schema": {"name": "ticket", "schema": schema}}
    while True:
        said = str(rng.choice(tickets).input)
        said += "." if said[-1].isalnum() else ""
        ticket = f"{rng.choice(_OPENINGS)}{said}{rng.choice(_CLOSINGS)}"
        system, more = (
            f"Sort support tickets. Today is 2026-03-{rng.randint(10, 28)}.",
            {"response_format": sorting},
        )
        if rng.random() < 0.03:
            system, more = "Summarise the ticket in one line.", {}
        turns = [
            {"role": "system", "content": system},
            {"role": "user", "content": f"Ticket: {ticket}"},
        ]
        yield {"model": MODEL, "messages": turns, **more}


def _send(url: str, calls: Iterator[dict[str, Any]], count: int) -> str:
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        replies = (http.post("/v1/chat/completions", json=next(calls)) for _ in range(count))
        statuses = Counter(reply.headers["x-shotpick-status"] for reply in replies)
    return f"Of {count:,} calls, {statuses['answered']:,} were answered without the provider."


def _review(client: Client, tickets: list[Example]) -> None:
    """Send some feedback, so that the console has scores and proposals to show."""
    with client:
        client.set_traffic({client.describe()["version"]: 4, "knn": 1})
        for ticket in tickets[:40]:
            found = client.select(ticket.input)
            right = found.demonstrations[-1].output == ticket.output  # As if an LLM copied it.
            client.feedback(
                found.selection_id or "", right * 1.0, correction=None if right else ticket.output
            )
        asked = client.select("The parrot keeps repeating my meeting notes")
        client.feedback(asked.selection_id or "", 0, correction=tickets[0].output)
