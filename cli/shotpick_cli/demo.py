"""`shotpick demo`."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from shotpick_cli import options
from shotpick_cli.serve import Host, Port

TICKETS = Path(__file__).with_name("demo_data") / "tickets.jsonl"
_COMMAND = [sys.executable, "-m", "shotpick_cli"]


def demo(
    port: Port = 8000,
    host: Host = "127.0.0.1",
    out: options.Out = Path("bundles/demo"),
    llm: Annotated[
        str, Option("--llm", help="The LLM to learn from.")
    ] = "hf:HuggingFaceTB/SmolLM2-135M-Instruct",
) -> None:
    """Train on bundled support tickets, unless that is done already, and serve the result."""
    if not (out / "manifest.json").exists():
        options.require_training("demo")
        print(f"Training on {TICKETS.name} (model-written). This takes a few minutes.", flush=True)
        template = r"Ticket: {input}\nQueue: {output}"
        arguments = ["--out", str(out), "--llm", llm, "--budget", "400", "--template", template]
        # In a process of its own, so that the server carries neither torch nor the LLM.
        if status := subprocess.call([*_COMMAND, "train", str(TICKETS), *arguments, "--resume"]):
            raise Exit(status)
    os.execv(
        sys.executable,
        [
            *_COMMAND,
            "serve",
            str(out),
            "--host",
            host,
            "--port",
            str(port),
            "--try-query",
            "Could you add a dark theme to the calendar?",
        ],
    )
