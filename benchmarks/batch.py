"""A large batch job on one process, on Dask, and killed halfway."""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import psutil

from measure import serving
from scale import generated
from shotpick import Client
from tables import markdown

ROWS = 100_000


def start(bundle: Path, queries: Path, out: Path, *options: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "shotpick_cli", "batch", bundle, queries, "--out", out]
    return subprocess.Popen([*command, *options], stdout=sys.stderr)


def finish(title: str, process: subprocess.Popen[bytes], out: Path) -> list[str]:
    watched, peak = psutil.Process(process.pid), 0
    while process.poll() is None:  # getrusage would count this larger process's peak as its own.
        peak = max(peak, watched.memory_info().rss)
        time.sleep(0.02)
    assert process.returncode == 0
    with out.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    return [title, f"{peak / 1e6:.0f}", checksum]


def differences(bundle: Path, texts: list[str], out: Path) -> int:
    """How many rows have another prompt than the server gives."""
    with (
        serving(sys.executable, "-m", "shotpick_cli", "serve", bundle) as server,
        out.open() as file,
    ):
        client, count = Client(f"http://127.0.0.1:{server.port}"), 0
        for first in range(0, len(texts), 1000):
            for served in client.select_many(texts[first : first + 1000]):
                count += served.prompt != json.loads(next(file))["prompt"]
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("source", type=Path, help="examples to generate queries from")
    arguments = parser.parse_args()
    bundle, texts = (
        arguments.bundle,
        [row["input"] for row in islice(generated(arguments.source), ROWS)],
    )
    with tempfile.TemporaryDirectory() as folder:
        small, large, out = (Path(folder, f"{name}.jsonl") for name in ("small", "large", "out"))
        for path, count in ((small, ROWS // 10), (large, ROWS)):
            path.write_text("".join(json.dumps({"query": t}) + "\n" for t in texts[:count]))
        rows = [["run", "peak MB", "SHA-256"]]
        rows.append(finish(f"{ROWS // 10:,} rows", start(bundle, small, out), out))
        rows.append(finish(f"{ROWS:,} rows", start(bundle, large, out), out))
        rows.append(finish("two Dask workers", start(bundle, large, out, "--workers", "2"), out))
        half, spool = out.stat().st_size / 2, Path(f"{out}.partial/responses")
        with start(bundle, large, out) as killed:
            while not (spool.exists() and spool.stat().st_size > half):
                time.sleep(0.1)
            killed.kill()
        rows.append(finish("killed and resumed", start(bundle, large, out), out))
        print(
            markdown("Batch", rows), f"{differences(bundle, texts, out)} rows differ from /select"
        )


if __name__ == "__main__":
    main()
