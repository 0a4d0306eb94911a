"""Pools of 100,000 and 1,000,000 generated examples.

Builds are kept in --out, so it can be stopped and started again. Run it on an idle machine.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

import results
from encoders import trained
from measure import SHOTS, alternate, hardware, serving
from shotpick import Selector, read_examples
from shotpick.bundle import Bundle
from shotpick.pool import Pool
from tables import markdown

SIZES = (100_000, 1_000_000)
FILTERS = {"no filter": None, "1 in 10": {"tenth": 3}, "1 in 1,000": {"thousandth": 7}}


def generated(source: Path) -> Iterator[dict[str, object]]:
    """Distinct sentences without end, from a chain of word pairs for each label of `source`."""
    chains: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for example in read_examples(source):
        for word, following in pairwise(["", *example.input.split(), ""]):
            chains[example.output][word].append(following)
    rng, labels, seen = random.Random(0), sorted(chains), set()
    while True:
        label, word, words = rng.choice(labels), "", []
        while (word := rng.choice(chains[label][word])) and len(words) < 40:
            words.append(word)
        if len(words) > 3 and (text := " ".join(words)) not in seen:
            seen.add(text)
            groups = {"tenth": rng.randrange(10), "thousandth": rng.randrange(1000)}
            yield {"input": text, "output": label, "metadata": groups}


def build(size: int, source: Path, start: Path, folder: Path) -> None:
    """Time `shotpick train` on one core."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "build.json").exists():
        with (folder / "pool.jsonl").open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in islice(generated(source), size))
        command = [sys.executable, "-m", "shotpick_cli", "train", folder / "pool.jsonl"]
        command += [
            "--out",
            folder / "ivf",
            "--index",
            "ivf",
            "--llm",
            "none",
            "--init-from",
            start,
        ]
        core = {min(os.sched_getaffinity(0))}
        process = subprocess.Popen(command, preexec_fn=lambda: os.sched_setaffinity(0, core))
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        cost = {"seconds": usage.ru_utime + usage.ru_stime, "megabytes": usage.ru_maxrss / 1000}
        (folder / "build.json").write_text(json.dumps(cost))


def agreement(selector: Selector, folder: Path, queries: list[str]) -> list[str]:
    """With exact search: of the first picks, which stand last, and of whole sequences."""
    exact = replace(selector, pool=Pool(Bundle(folder).pool().base, selector.pool.metric))
    found, wanted = (
        np.array([[d.id for d in s.demonstrations] for s in one.select_many(queries, **SHOTS)])
        for one in (selector, exact)
    )
    same = found == wanted
    return [f"{same[:, -1].mean():.1%}", f"{same.all(1).mean():.1%}"]


def serving_table(out: Path, queries: list[str]) -> list[list[str]]:
    folders = {f"{size:,}": out / str(size) / "ivf" for size in SIZES}
    selectors = {name: Selector.load(folder, device="cpu") for name, folder in folders.items()}
    times = [
        alternate(
            {
                n: lambda q, s=s, f=wanted: s.select(q, filter=f, **SHOTS)
                for n, s in selectors.items()
            },
            queries[: 200 if wanted else None],
        )
        for wanted in FILTERS.values()
    ]
    header = [f"p50 ms, {name}" for name in FILTERS]
    header += [
        "first picks agree",
        "sequences agree",
        "server MB",
        "without mapped files",
        "start-up s",
    ]
    rows, serve = [["examples", *header]], (sys.executable, "-m", "shotpick_cli", "serve")
    with serving(*serve, folders["100,000"]):
        pass  # The first start also compiles Python's modules, so it is not timed.
    for name, folder in folders.items():
        with serving(*serve, folder, "--no-cache") as server:
            server.load(queries, 3)
            memory = server.megabytes, server.megabytes - server.process.memory_info().shared / 1e6
            cost = [*(f"{size:,.0f}" for size in memory), f"{server.startup_seconds:.1f}"]
        latency = [f"{np.median(found[name]):.2f}" for found in times]
        rows.append([name, *latency, *agreement(selectors[name], folder, queries), *cost])
    return rows


def tables() -> str:
    return "".join(markdown(*table) for table in results.load("scale").items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds banking77/")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--build", type=int, nargs="+", choices=SIZES, help="only build these")
    arguments = parser.parse_args()
    data, out = arguments.data / "banking77", arguments.out / "scale"
    start = trained(arguments.data, arguments.out / "tokens", "banking77", "fast")
    for size in arguments.build or SIZES:
        build(size, data / "pool.jsonl", start, out / str(size))
    if not arguments.build:
        costs = {size: json.loads((out / f"{size}/build.json").read_text()) for size in SIZES}
        rows = [[f"{n:,}", *(f"{value:,.0f}" for value in c.values())] for n, c in costs.items()]
        results.save("scale", "Building", [["examples", "CPU seconds", "peak MB"], *rows])
        queries = [example.input for example in read_examples(data / "validation.jsonl")]
        results.save("scale", "Serving", serving_table(out, queries))
        print(hardware(), tables(), sep="\n")


if __name__ == "__main__":
    main()
