"""Shotpick beside LangChain's selector on Banking77: the first tables of docs/speed.md.

It trains the bundles that it needs, once, as the quality benchmark does. Run it on an idle machine.
"""

import argparse
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

import langchain_rival
from measure import CONNECTIONS, SHOTS, alternate, hardware, serving
from quality import Benchmark
from quality_tables import markdown
from shotpick import Request, Selector, read_examples
from shotpick.pool import Pool

ROUNDS, SECONDS = 3, 5


def in_process(selectors: dict[str, Selector], rival: Path, queries: list[str], device: str) -> str:
    langchain, encoder = langchain_rival.load(rival, device), selectors["default"].model.encoder
    contenders = {
        "LangChain": lambda query: langchain.select_examples({"input": query}),
        "bare ONNX encoder": lambda query: encoder.embed([query]),
        **{name: lambda q, s=s: s.select(q, **SHOTS) for name, s in selectors.items()},
    }
    times = alternate(contenders, queries)
    rows: list[list[object]] = [["", "p50 ms", "p99 ms", "times faster", "queries/s in batches"]]
    for name, found in times.items():
        p50, p99 = np.percentile(found, [50, 99])
        batched, began = "", time.perf_counter()
        if name in selectors:
            selectors[name].select_many(queries, **SHOTS)
            batched = f"{len(queries) / (time.perf_counter() - began):,.0f}"
        ratio = np.median(times["LangChain"]) / p50
        rows.append([name, f"{p50:.2f}", f"{p99:.2f}", f"{ratio:.1f}", batched])
    return markdown("In process", rows)


def by_stage(selectors: dict[str, Selector], queries: list[str]) -> str:
    rows: list[list[object]] = [
        ["median ms", "encode", "loop", "render", "loop/encode", "searches"]
    ]
    for name, selector in selectors.items():
        requests = [Request(query=query, **SHOTS) for query in queries]
        spent: list[dict[str, float]] = [{} for _ in requests]
        for request, seconds in zip(requests, spent, strict=True):
            selector.run([request], seconds)
        ms = {stage: 1000 * np.median([s[stage] for s in spent]) for stage in spent[0]}
        with patch.object(Pool, "search", autospec=True, side_effect=Pool.search) as search:
            for request in requests[:100]:
                selector.run([request])
        share = f"{ms['loop'] / ms['encode']:.0%}"
        rows.append([name, *(f"{t:.2f}" for t in ms.values()), share, search.call_count / 100])
    return markdown("By stage", rows)


def over_http(bundles: dict[str, Path], rival: Path, queries: list[str], device: str) -> str:
    commands = {"LangChain": [langchain_rival.__file__, rival]}
    commands |= {n: ["-m", "shotpick_cli", "serve", b, "--no-cache"] for n, b in bundles.items()}
    times = defaultdict(list)
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(serving(sys.executable, *command, "--device", device))
            for name, command in commands.items()
        }
        routes = {name: ["/select"] for name in servers} | {"LangChain": langchain_rival.ROUTES}
        for _ in range(ROUNDS):
            for name, server in servers.items():
                for route in routes[name]:
                    times[name, route] += server.load(queries, SECONDS, route).tolist()
        best = {name: max((times[name, r] for r in routes[name]), key=len) for name in servers}
        header = ["", "requests/s", "times more", "p50 ms", "p99 ms", "memory MB", "share"]
        rows: list[list[object]] = [[*header, "start-up s"]]
        for name, server in servers.items():
            count, megabytes = len(best[name]), server.megabytes
            rate = [f"{count / ROUNDS / SECONDS:,.0f}", f"{count / len(best['LangChain']):.1f}"]
            latency = [f"{ms:.0f}" for ms in np.percentile(best[name], [50, 99])]
            memory = [f"{megabytes:,.0f}", f"{megabytes / servers['LangChain'].megabytes:.0%}"]
            rows.append([name, *rate, *latency, *memory, f"{server.startup_seconds:.1f}"])
    return markdown(f"Over HTTP, {CONNECTIONS} connections", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds banking77/")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/quality"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    data, device = arguments.data / "banking77", arguments.device
    bundles = Benchmark(arguments.data, arguments.out).speed_bundles("banking77")
    rival = arguments.out / "banking77/langchain"
    if not rival.exists():
        pool = [{"input": e.input, "output": e.output} for e in read_examples(data / "pool.jsonl")]
        langchain_rival.build(pool, rival, device)
    queries = [example.input for example in read_examples(data / "validation.jsonl")]
    selectors = {name: Selector.load(folder, device=device) for name, folder in bundles.items()}
    print(f"{hardware()}; device {device}\n")
    print(in_process(selectors, rival, queries, device), flush=True)
    print(by_stage(selectors, queries), flush=True)
    print(over_http(bundles, rival, queries, device))


if __name__ == "__main__":
    main()
