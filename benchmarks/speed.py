"""Shotpick beside LangChain's selector and model2vec: the first tables of docs/speed.md.

It trains the bundles that it needs, once. Run it on an idle machine. Without --data, it prints the
tables from the saved results.
"""

import argparse
import shutil
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import langchain_rival
import results
from encoders import FORMS, STATIC
from measure import CONNECTIONS, SERVE, SHOTS, alternate, hardware, serving
from quality import SMALL, Benchmark
from quality_tables import markdown
from shotpick import Request, Selector, read_examples
from shotpick.bundle import read_manifest
from shotpick.schema.values import as_text
from static_rival import StaticKnn

TASKS = {"banking77": ("default", "3 layers", "2 layers", "fast"), "snips": ("default",)}
RIVAL = "LangChain"
ROUNDS, SECONDS = 4, 3


def speed_bundle(benchmark: Benchmark, task: str, form: str) -> Path:
    """Feedback makes an aiming policy search at every step. A composing one searches once.

    A bundle in which kNN won validation would have no policy to time, so it gets more calls.
    """
    name, llm = f"speed-{form.replace(' ', '-')}", "none" if task == "snips" else SMALL
    bundle = benchmark.out / task / name
    for budget in (200, 400, 800):
        benchmark.train(task, name, llm, "--budget", budget, *FORMS[form])
        if read_manifest(bundle).policy.method != "knn":
            return bundle
        shutil.rmtree(bundle)
    raise SystemExit(f"kNN won every validation on {task} with {form}")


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
        training = selector.manifest.training
        figures[name] |= {"stages": stages, "winner": training["winner"]}
    return figures


def over_http(bundles: dict[str, Path], rival: Path, queries: list[str], device: str) -> dict:
    commands = {RIVAL: [sys.executable, langchain_rival.__file__, rival]}
    commands |= {name: [*SERVE, bundle, "--no-cache"] for name, bundle in bundles.items()}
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


def measure(benchmark: Benchmark, task: str, device: str) -> None:
    bundles = {form: speed_bundle(benchmark, task, form) for form in TASKS[task]}
    pool = list(read_examples(benchmark.data / task / "pool.jsonl"))
    if not (saved := benchmark.out / task / "langchain").exists():
        rows = [{"input": example.input, "output": as_text(example.output)} for example in pool]
        langchain_rival.build(rows, saved, device)
    queries = [row.input for row in read_examples(benchmark.data / task / "validation.jsonl")]
    langchain = langchain_rival.load(saved, device)
    rivals = {
        RIVAL: lambda query: langchain.select_examples({"input": query}),
        STATIC: StaticKnn(pool, benchmark.out / "model2vec").select,
    }
    selectors = {name: Selector.load(folder, device=device) for name, folder in bundles.items()}
    figures = {
        "machine": f"{hardware()}; device {device}",
        "in process": in_process(rivals, selectors, queries),
        "http": over_http(bundles, saved, queries, device),
    }
    results.save("speed", task, figures)


def tables() -> str:
    local = [["in process", "p50 ms", "p99 ms", "times faster", "encode, loop, render ms"]]
    served = [["", "requests/s", "times more", "p50 ms", "p99 ms", "MB", "share", "start-up s"]]
    for task, saved in results.load("speed").items():
        for name, found in saved["in process"].items():
            ratio = saved["in process"][RIVAL]["ms"][0] / found["ms"][0]
            stages = ", ".join(f"{ms:.2f}" for ms in found.get("stages", ()))
            times = (f"{ms:.2f}" for ms in found["ms"])
            local.append([f"{task}, {name}", *times, f"{ratio:.1f}", stages])
        for name, found in saved["http"].items():
            rival, rate, megabytes = saved["http"][RIVAL], found["rate"], found["megabytes"]
            row = [f"{task}, {name}", f"{rate:,.0f}", f"{rate / rival['rate']:.1f}"]
            row += [f"{number:,.0f}" for number in (*found["ms"], megabytes)]
            served.append([*row, f"{megabytes / rival['megabytes']:.0%}", found["start"]])
    return markdown("In process", local) + markdown(f"{CONNECTIONS} connections", served)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/quality"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="*", choices=TASKS, default=TASKS)
    arguments = parser.parse_args()
    for task in arguments.only if arguments.data else ():
        measure(Benchmark(arguments.data, arguments.out), task, arguments.device)
    print(tables())


if __name__ == "__main__":
    main()
