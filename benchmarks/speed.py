"""Shotpick beside LangChain's selector and model2vec.

It trains the bundles that it needs, once. Run it on an idle machine. Without --data, it prints the
tables from the saved results.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

import results
from encoders import trained
from measure import CONNECTIONS, SERVE, SHOTS, alternate, hardware, serving
from shotpick import Request, Selector, read_examples
from shotpick.values import as_text
from tables import markdown

TASKS = {"banking77": ("default", "fast"), "snips": ("default",)}
RIVAL, STATIC = "LangChain", "kNN on model2vec"
ROUNDS, SECONDS = 4, 3
BATCH, TURNS = 32, 40
GPU_PYTHON = ".venv-gpu/bin/python"


def in_process(rivals: dict, selectors: dict[str, Selector], queries: list[str]) -> dict:
    own = {name: lambda q, s=s: s.select(q, **SHOTS) for name, s in selectors.items()}
    figures = {
        name: {"ms": np.percentile(times, [50, 99]).round(3).tolist()}
        for name, times in alternate(rivals | own, queries).items()
    }
    for name, selector in selectors.items():
        spent: list[dict[str, float]] = [{} for _ in queries]
        for query, seconds in zip(queries, spent, strict=True):
            selector.run([Request(query=query, **SHOTS)], seconds)
        stages = [round(1000 * np.median([s[stage] for s in spent]), 2) for stage in spent[0]]
        figures[name] |= {"stages": stages}
    return figures


def ratios(rival: Callable[[str], object], selector: Selector, queries: list[str]) -> dict:
    """Time a batch, a step of a long conversation, and a prediction, each against its like."""
    batches = {str(i): queries[i : i + BATCH] for i in range(0, len(queries), BATCH)}
    many = {
        "rival": lambda i: [*map(rival, batches.get(i, ()))],
        "own": lambda i: selector.select_many(batches.get(i, ()), **SHOTS),
    }
    turns: list[dict] = []

    def step(query: str) -> None:
        turns.append({"role": "user", "content": query})
        selector.select(turns[1 - TURNS :], **SHOTS)
        turns.append({"role": "assistant", "content": "Is there anything else I can do for you?"})

    plain = replace(selector, manifest=selector.manifest.model_copy(update={"calibration": None}))
    each = {"single": lambda q: selector.select(q, **SHOTS), "step": step}
    each["plain"] = lambda query: plain.select(query, **SHOTS)
    found = alternate(many, [*batches], turn=2) | alternate(each, queries[:400])
    ms = {name: float(np.median(times)) for name, times in found.items()}
    pairs = {
        "batch": ("rival", "own"),
        "step": ("step", "single"),
        "prediction": ("single", "plain"),
    }
    return {name: round(ms[a] / ms[b], 2) for name, (a, b) in pairs.items()}


def over_http(bundles: dict[str, Path], rival: Path, queries: list[str], device: str) -> dict:
    import langchain_rival

    commands = {RIVAL: [sys.executable, langchain_rival.__file__, rival]}
    serve = [GPU_PYTHON, *SERVE[1:]] if device == "cuda" else SERVE
    commands |= {name: [*serve, bundle, "--no-cache"] for name, bundle in bundles.items()}
    times, figures = defaultdict(list), {}
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(serving(*command, "--device", device))
            for name, command in commands.items()
        }
        routes = {name: ["/select"] for name in servers} | {RIVAL: langchain_rival.ROUTES}
        for _ in range(ROUNDS):
            for name, server in servers.items():
                for route in routes[name]:
                    times[name, route] += server.load(queries, SECONDS, route).tolist()
        for name, server in servers.items():
            best = max((times[name, route] for route in routes[name]), key=len)
            figures[name] = {
                "rate": round(len(best) / ROUNDS / SECONDS, 1),
                "ms": np.percentile(best, [50, 99]).round().tolist(),
                "megabytes": round(server.megabytes),
                "start": round(server.startup_seconds, 1),
            }
    return figures


def measure(data: Path, out: Path, task: str, device: str) -> None:
    import langchain_rival  # The tables alone need neither rival.
    from static_rival import StaticKnn

    # Feedback changes only a policy's weights, and so not its time at a fixed length.
    bundles = {form: trained(data, out, task, form) for form in TASKS[task]}
    pool = list(read_examples(data / task / "pool.jsonl"))
    if not (saved := out / f"{task}-langchain").exists():
        rows = [{"input": example.input, "output": as_text(example.output)} for example in pool]
        langchain_rival.build(rows, saved, device)
    queries = [row.input for row in read_examples(data / task / "validation.jsonl")]
    figures = {"machine": f"{hardware()}; device {device}", "in process": {}, "ratios": {}}
    if device == "cpu":  # The GPU wheels cannot share a process with torch.
        langchain = langchain_rival.load(saved, device)
        rivals = {
            RIVAL: lambda query: langchain.select_examples({"input": query}),
            STATIC: StaticKnn(pool, out / "model2vec").select,
        }
        selectors = {name: Selector.load(folder, device=device) for name, folder in bundles.items()}
        figures["ratios"] = {n: ratios(rivals[RIVAL], s, queries) for n, s in selectors.items()}
        if "fast" in selectors:
            more = read_examples(data / task / "test.jsonl")[:100]
            gone = [example.id for example in pool[:100]]
            selectors["fast, after 200 edits"] = selectors["fast"].edited(add=more, remove=gone)
        figures["in process"] = in_process(rivals, selectors, queries)
    figures["http"] = over_http(bundles, saved, queries, device)
    results.save("speed", task if device == "cpu" else f"{task} on {device}", figures)


def tables() -> str:
    local = [
        [
            "in process",
            "p50 ms",
            "p99 ms",
            "times faster",
            "encode, loop, render ms",
            "times the encoder's time",
        ]
    ]
    others = [["", "`select_many`, times faster", f"a step of {TURNS} turns", "with `prediction`"]]
    served = [["", "requests/s", "times more", "p50 ms", "p99 ms", "MB", "share", "start-up s"]]
    for task, saved in results.load("speed").items():
        for name, found in saved["in process"].items():
            ratio = saved["in process"][RIVAL]["ms"][0] / found["ms"][0]
            stages = ", ".join(f"{ms:.2f}" for ms in found.get("stages", ()))
            times = (f"{ms:.2f}" for ms in found["ms"])
            limit = f"{sum(own) / own[0]:.1f}x" if (own := found.get("stages")) else ""
            local.append([f"{task}, {name}", *times, f"{ratio:.1f}", stages, limit])
        for name, found in saved["ratios"].items():
            others.append(
                [
                    f"{task}, {name}",
                    f"{found['batch']:.1f}",
                    *(f"{found[n]:.2f}x" for n in ("step", "prediction")),
                ]
            )
        for name, found in saved["http"].items():
            rival, rate, megabytes = saved["http"][RIVAL], found["rate"], found["megabytes"]
            row = [f"{task}, {name}", f"{rate:,.0f}", f"{rate / rival['rate']:.1f}"]
            row += [f"{number:,.0f}" for number in (*found["ms"], megabytes)]
            served.append([*row, f"{megabytes / rival['megabytes']:.0%}", found["start"]])
    titled = {"In process": local, "Ratios": others, f"{CONNECTIONS} connections": served}
    return "".join(markdown(title, rows) for title, rows in titled.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/tokens"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="*", choices=TASKS, default=TASKS)
    arguments = parser.parse_args()
    for task in arguments.only if arguments.data else ():
        measure(arguments.data, arguments.out, task, arguments.device)
    print(tables())


if __name__ == "__main__":
    main()
