"""`shotpick demo`."""

import os
import secrets
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from typer import Exit, Option

from shotpick_cli import options, traffic_demo

TICKETS = Path(__file__).parents[1] / "demo_data/tickets.jsonl"
_COMMAND = [sys.executable, "-m", "shotpick_cli"]


class Demo(NamedTuple):
    """The examples and the options of one demo."""

    examples: Path
    out: Path
    llm: str
    arguments: list[str]
    query: str


_DEMOS = {
    "tickets": Demo(
        TICKETS,
        Path("bundles/demo"),
        "hf:HuggingFaceTB/SmolLM2-135M-Instruct",
        ["--template", r"Ticket: {input}\nQueue: {output}"],
        "Could you add a dark theme to the calendar?",
    ),
    # A model small enough for a demo makes too few right calls to learn from.
    "tools": Demo(
        TICKETS.with_name("home.jsonl"),
        Path("bundles/tools"),
        "none",
        ["--tools", str(TICKETS.with_name("home_tools.json")), "--pinned", "2"],
        "bring the porch light down to 35",
    ),
}


def demo(
    port: Annotated[
        int, Option(envvar="SHOTPICK_PORT", help="The port. 0 takes a free one.")
    ] = 8000,
    host: Annotated[
        str, Option(envvar="SHOTPICK_HOST", help="The address to listen on.")
    ] = "127.0.0.1",
    out: Annotated[
        Path | None, Option(metavar="BUNDLE", help="Default: bundles/demo, or bundles/TASK.")
    ] = None,
    llm: Annotated[str | None, Option("--llm", help="The LLM to learn from.")] = None,
    task: Annotated[
        Literal["tickets", "tools", "traffic"],
        Option(
            help="Route tickets, call an assistant's tools, or skip the LLM for recorded traffic."
        ),
    ] = "tickets",
) -> None:
    """Train on bundled examples, unless that is done already, and serve the result."""
    # A key of the user's own is not printed.
    made_up = [] if os.environ.get("SHOTPICK_ADMIN_KEY") else ["--print-key"]
    key = os.environ["SHOTPICK_ADMIN_KEY"] = os.environ.get(
        "SHOTPICK_ADMIN_KEY"
    ) or secrets.token_urlsafe(16)
    where = ["--host", host, "--port", str(port)]
    if task == "traffic":
        options.require_training("demo")
        traffic_demo.run(TICKETS, out or Path("bundles/traffic"), where, key, made_up)
        return
    chosen = _DEMOS[task]
    out = out or chosen.out
    if not (out / "manifest.json").exists():
        options.require_training("demo")
        print(
            f"Training on {chosen.examples.name} (model-written). This takes a few minutes.",
            flush=True,
        )
        arguments = [
            "--out",
            str(out),
            "--llm",
            llm or chosen.llm,
            "--budget",
            "400",
            *chosen.arguments,
        ]
        # In a process of its own, so that the server carries neither torch nor the LLM.
        if status := subprocess.call(
            [*_COMMAND, "train", str(chosen.examples), *arguments, "--resume"]
        ):
            raise Exit(status)
    extras = ["--record", "--try-query", chosen.query, *made_up]
    os.execv(sys.executable, [*_COMMAND, "serve", str(out), *where, *extras])
