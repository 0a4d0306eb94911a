"""Reads logs at one size and at ten times it."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import results
from shotpick import ExampleFile


def exchange(n: int) -> list[dict]:
    call = {"id": "a", "function": {"name": "find", "arguments": f'{{"order_id": "K{n:07}"}}'}}
    return [
        {"role": "user", "content": f"Where is order K{n:07}, for {n} euros?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": '{"status": "shipped"}'},
        {"role": "assistant", "content": "It is on its way."},
    ]


SHAPES = {
    "2,000 short conversations": lambda k: [{"messages": exchange(n)} for n in range(2000 * k)],
    "one conversation of 600 turns": lambda k: [
        {"messages": [turn for n in range(150 * k) for turn in exchange(n)]}
    ],
}


def read(path: str) -> list[float]:
    """Return the CPU seconds, and the megabytes by which the peak grew."""
    began, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    sum(1 for _ in ExampleFile(path))
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return [round(time.process_time() - began, 2), round(grown / 1024, 1)]


def main() -> None:
    for name, rows in SHAPES.items():
        found = []
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                with (path := Path(folder, "log.jsonl")).open("w") as file:
                    file.writelines(json.dumps(row) + "\n" for row in rows(times))
                # The shell gives the reader a peak of its own, where a fork would inherit this one.
                command = ["sh", "-c", '"$@"; true', "sh", sys.executable, __file__, path]
                found.append(json.loads(subprocess.check_output(command)))
        results.save("reading", name, found)
    print(tables())


def tables() -> str:
    from tables import markdown  # Its imports would add to the reader's time and memory.

    saved = results.load("reading").items()
    rows = ([name, *(f"{s} s, {mb} MB" for s, mb in found)] for name, found in saved)
    return markdown("Reading", [["log", "as it is", "ten times as large"], *rows])


if __name__ == "__main__":
    print(json.dumps(read(sys.argv[1]))) if sys.argv[1:] else main()
