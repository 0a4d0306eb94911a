"""Pools of 10,000 to 1,000,000 generated examples: the last tables of docs/speed.md.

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
from measure import SHOTS, alternate, hardware, serving
from quality import Benchmark
from quality_tables import markdown
from shotpick import Selector, read_examples
from shotpick.bundle import Bundle, write_bundle
from shotpick.pool import Pool
from speed import speed_bundle

KINDS = {10_000: ("ivf", "hnsw", "flat"), 100_000: ("ivf", "hnsw"), 1_000_000: ("ivf",)}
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
    """Time `shotpick train` on one core. The other kinds of index get the same policy."""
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
    for kind in KINDS[size]:
        if not (folder / kind).exists():
            bundle = Bundle(folder / "ivf")
            write_bundle(folder / kind, bundle.model(), bundle.pool(), max_shots=4, index=kind)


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
    folders = {
        f"{n:,}, {kind}": out / str(n) / kind for n, kinds in KINDS.items() for kind in kinds
    }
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
    header += ["first picks", "sequences", "server MB", "without mapped files", "start-up s"]
    rows, serve = [["examples, index", *header]], (sys.executable, "-m", "shotpick_cli", "serve")
    with serving(*serve, folders["10,000, flat"]):
        pass  # The first start also compiles Python's modules, so it is not timed.
    for name, folder in folders.items():
        with serving(*serve, folder, "--no-cache") as server:
            server.load(queries, 3)
            memory = server.megabytes, server.megabytes - server.process.memory_info().shared / 1e6
            cost = [*(f"{size:,.0f}" for size in memory), f"{server.startup_seconds:.1f}"]
        latency = [f"{np.median(found[name]):.2f}" for found in times]
        rows.append([name, *latency, *agreement(selectors[name], folder, queries), *cost])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds banking77/")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--build", type=int, nargs="+", choices=KINDS, help="only build these")
    arguments = parser.parse_args()
    data, out = arguments.data / "banking77", arguments.out / "scale"
    start = speed_bundle(Benchmark(arguments.data, arguments.out / "quality"), "banking77", "fast")
    for size in arguments.build or KINDS:
        build(size, data / "pool.jsonl", start, out / str(size))
    if not arguments.build:
        costs = {size: json.loads((out / f"{size}/build.json").read_text()) for size in KINDS}
        rows = [[f"{n:,}", *(f"{value:,.0f}" for value in c.values())] for n, c in costs.items()]
        results.save("scale", "Building", [["examples", "CPU seconds", "peak MB"], *rows])
        queries = [example.input for example in read_examples(data / "validation.jsonl")]
        results.save("scale", "Serving", serving_table(out, queries))
        print(hardware(), *(markdown(*table) for table in results.load("scale").items()), sep="\n")


if __name__ == "__main__":
    main()
