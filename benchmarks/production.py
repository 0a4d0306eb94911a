"""The figures and the plot of docs/production.md. It can be stopped and started again.

Without --data, it prints and plots the saved results.
"""

import argparse
import json
import random
import shutil
from pathlib import Path
from statistics import fmean, median

import numpy as np
from matplotlib.figure import Figure

import results
from measure import SERVE, serving
from quality import SEEN, SMALL, shotpick
from quality_tables import markdown
from shotpick import Client, Example, Selector, read_examples
from shotpick.audit import audit
from shotpick_service.outcomes.selection_id import SOURCES
from shotpick_service.rollouts.guard import worse
from shotpick_training import open_llm
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task
from shotpick_training.settings import default_cache_dir
from structured import gap, right

POOL, QUERIES, TEST_ROWS, AT_ONCE = 150, 1500, 300, 10
KEY = "benchmark-admin-key"


def loop(data: Path, out: Path) -> None:
    """Serve, send feedback, accept every proposal, and retrain. Then the LLM answers test rows."""
    rng, rows = random.Random(0), list(read_examples(data / "banking77/pool.jsonl"))
    rng.shuffle(rows)
    test = list(read_examples(data / "banking77/test.jsonl"))[SEEN["banking77"] :][:TEST_ROWS]
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    (out / "pool.jsonl").write_text("".join(e.model_dump_json() + "\n" for e in rows[:POOL]))
    shotpick(
        "train",
        out / "pool.jsonl",
        "--out",
        bundle := out / "bank",
        "--llm",
        "none",
        "--task",
        "label",
    )
    meter = Meter(open_llm(SMALL), ReplyCache(default_cache_dir()), "accuracy")
    scorer = Scorer(infer_task(rows), Selector.load(bundle).manifest.template, meter)
    with serving(*SERVE, bundle, "--record", "--admin-key", KEY) as server:
        client = Client(server.url, api_key=KEY, timeout=300)

        def answered(queries: list[Example], **options: object) -> list:
            picked = client.select_many([query.input for query in queries], **options)
            shown = [
                [Example(input=d.input, output=d.output) for d in s.demonstrations] for s in picked
            ]
            return list(zip(picked, scorer(list(zip(queries, shown, strict=True))), strict=True))

        def tested(**options: object) -> dict:
            found = answered(test, record=False, **options)
            marks = "".join(str(round(outcome.score)) for _, outcome in found)
            return {"right": marks, "pool": client.describe()["pool_size"]}

        figures = {"starting selector": tested()}
        for start in range(POOL, POOL + QUERIES, AT_ONCE):
            queries = rows[start : start + AT_ONCE]
            for query, (selection, outcome) in zip(queries, answered(queries), strict=True):
                fixed = query.output if not outcome.score and rng.random() < 1 / 3 else None
                client.feedback(
                    selection.selection_id, outcome.score, answer=outcome.answer, correction=fixed
                )
            print("queries:", start + AT_ONCE - POOL, client.outcomes(), flush=True)
        kinds = []
        while proposals := client.proposals():
            for proposal in proposals:
                client.accept(proposal["id"])
                kinds.append(proposal["kind"])
        figures["kNN, grown pool"] = tested(version="knn")
        shotpick("retrain", server.url, "--out", bundle, "--api-key", KEY)
        figures["retrained, grown pool"] = tested(version=client.versions()[0]["version"])
    results.save("production", "loop", figures)
    results.save("production", "accepted", {kind: kinds.count(kind) for kind in sorted({*kinds})})


def stops(
    rng: np.random.Generator, old: float, new: float, share: float, outcomes: int
) -> str | None:
    """Simulate a split, and return the version that the guard stops. It looks at every tenth."""
    scores, tried = np.zeros((2, SOURCES + 1, 3)), (rng.random(outcomes) < share).astype(int)
    right, sources = (
        rng.random(outcomes) < np.where(tried, new, old),
        rng.integers(SOURCES, size=outcomes),
    )
    rows = np.stack([np.ones(outcomes), right, right], 1)
    for part in np.split(np.arange(outcomes), outcomes // 10):
        np.add.at(scores, (tried[part], sources[part]), rows[part])
        if found := worse({"old": scores[0], "new": scores[1]}, 2):
            return found[0]
    return None


def guard(data: Path, out: Path) -> None:
    rng, figures = np.random.default_rng(0), []
    for old, share in [(0.55, 0.5), (0.8, 0.5), (0.95, 0.5), (0.55, 0.1), (0.8, 0.1), (0.95, 0.1)]:
        caught = fmean(stops(rng, old, old - 0.1, share, 2000) == "new" for _ in range(500))
        false = fmean(stops(rng, old, old, share, 5000) is not None for _ in range(300))
        figures.append([old, share, caught, round(false, 3)])
    results.save("production", "guard", figures)


def flipped(data: Path, out: Path) -> None:
    figures = {}
    for task in ("trec", "banking77"):
        rng, rows = random.Random(0), list(read_examples(data / task / "pool.jsonl"))
        labels, wrong = sorted({row.output for row in rows}), rng.sample(rows, len(rows) // 20)
        for row in wrong:
            row.output = rng.choice([label for label in labels if label != row.output])
        top = {finding.example.id for finding in audit(Selector.from_examples(rows))}
        figures[task] = [
            round(fmean(row.id in top for row in wrong), 3),
            round(len(top & {row.id for row in wrong}) / len(top), 3),
        ]
    results.save("production", "flipped", figures)


def cost(data: Path, out: Path) -> None:
    """On the fast encoder, where recording weighs most. Needs an idle machine."""
    if not (bundle := out / "fast").exists():
        shotpick("index", data / "banking77/pool.jsonl", "--out", bundle, "--encoder", "fast")
    queries = [row.input for row in read_examples(data / "banking77/test.jsonl")][:1000]
    with (
        serving(*SERVE, bundle, "--no-cache") as plain,
        serving(*SERVE, bundle, "--no-cache", "--record") as recording,
    ):
        rates = [[len(s.load(queries, 2)) for s in (plain, recording)] for _ in range(15)]
    results.save(
        "production", "throughput with --record", round(median(b / a for a, b in rates), 3)
    )


def plot(figures: dict, path: Path) -> None:
    figure = Figure(figsize=(7, 2.2), layout="constrained")
    axes, scores = figure.subplots(), [fmean(right(found)) for found in figures.values()]
    names = [f"{name}\n{found['pool']} examples" for name, found in figures.items()]
    errors = [1.96 * (score * (1 - score) / TEST_ROWS) ** 0.5 for score in scores]
    bars = axes.barh(names, scores, 0.6, xerr=errors, color=["#94a3b8", "#94a3b8", "#c2410c"])
    axes.bar_label(bars, fmt="%.3f", padding=4)
    axes.set(xlim=(0, 1), xlabel="test accuracy, with its 95% interval")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parts = {part.__name__: part for part in (loop, guard, flipped, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/production"))
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    arguments = parser.parse_args()
    for name in arguments.only if arguments.data else ():
        parts[name](arguments.data, arguments.out.resolve() / name)
    saved = results.load("production")
    if figures := saved.pop("loop", None):
        plot(figures, Path(__file__).parents[1] / "docs/production.png")
        last = right(figures["retrained, grown pool"])
        rows = [
            [name, f"{fmean(right(f)):.3f}", gap(last, right(f))] for name, f in figures.items()
        ]
        print(markdown("The loop", [["", "accuracy", "retrained, points over it"], *rows]))
    print(json.dumps(saved))


if __name__ == "__main__":
    main()
