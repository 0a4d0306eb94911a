"""How far `prediction` can be trusted, and what `shotpick label` gains.

No LLM is called, and no bundle sees a row that is out of scope. `--rows validation` prints the
figures for those rows, and saves nothing. Without --data, it prints the saved tables.
"""

import argparse
import random
from pathlib import Path
from statistics import fmean

import numpy as np

import results
from shotpick import Example, Selector, build_index, read_examples
from shotpick.labelling.queries import worth_labelling
from shotpick_training.evaluation.cascade import calibration_error
from tables import markdown
from tokens import OUT_OF_SCOPE, in_scope, warm_start

TASKS = ("banking77", "clinc150", "trec", "finer")
SURE, SEEDS = 0.95, (0, 1, 2)


def strays(data: Path, *parts: str) -> list[Example]:
    """Only clinc150 has queries that are out of scope, and they are so for banking77 too."""
    rows = (row for part in parts for row in read_examples(data / f"clinc150/{part}.jsonl"))
    return [row for row in rows if row.output == OUT_OF_SCOPE]


def bundles(data: Path, out: Path, task: str) -> dict[str, Selector]:
    pool = in_scope(data, task, "pool")
    if not (plain := out / f"{task}-index").exists():
        build_index(pool, plain)
    return {"`train`": warm_start(data, out, task), "`index`": Selector.load(plain)}


def predicted(selector: Selector, rows: list[Example]) -> tuple[np.ndarray, ...]:
    found = [s.prediction for s in selector.select_many([row.input for row in rows])]
    facts = [
        (p.confidence, p.output == row.output, p.out_of_scope)
        for p, row in zip(found, rows, strict=True)
    ]
    return (*map(np.array, zip(*facts, strict=True)),)


def trust(selector: Selector, rows: list[Example], outside: list[Example]) -> dict[str, float]:
    confidence, right, _ = predicted(selector, rows)
    sure = confidence >= SURE
    found = {
        "accuracy": right.mean(),
        "answered": sure.mean(),
        "error": calibration_error(confidence, right),
    }
    found |= {"right": right[sure].mean()} if sure.any() else {}
    if outside:
        others, _, flagged = predicted(selector, outside)
        found |= {"through": (others >= SURE).mean(), "flagged": flagged.mean()}
    return {name: round(float(value), 3) for name, value in found.items()}


def labelling(data: Path, part: str, seed: int) -> dict[str, float]:
    """From 30 labels, label 200 of 1,500 queries. Those out of scope are then left out."""
    rng, pool = random.Random(seed), in_scope(data, "banking77", "pool")
    drawn, labels = rng.sample(pool, 30 + 1350), sorted({example.output for example in pool})
    queries = drawn[30:] + rng.sample(strays(data, "validation", "test"), 150)
    start = Selector.from_examples(drawn[:30], labels=labels)
    ways = {
        "start": [],
        "random": rng.sample(queries, 200),
        "chosen": worth_labelling(start, queries, 200),
    }
    test = in_scope(data, "banking77", part)

    def accuracy(more: list[Example]) -> float:
        grown = start.edited(add=[row for row in more if row.output != OUT_OF_SCOPE])
        return round(float(predicted(grown, test)[1].mean()), 3)

    return {name: accuracy(more) for name, more in ways.items()}


def tables(saved: dict | None = None) -> str:
    saved, shares = (
        saved or results.load("prediction"),
        ("accuracy", "answered", "right", "through", "flagged"),
    )
    rows = [
        ["bundle", "accuracy", "sure", "of those, right", "strays taken", "strays flagged", "error"]
    ]
    for name, found in saved.items():
        if name != "labelling":
            figures = (f"{found[key]:.1%}" if key in found else "" for key in shares)
            rows.append([name, *figures, f"{found['error']:.3f}"])
    runs = saved.get("labelling", [])
    ways = {"start": "30", "random": "200 more, at random", "chosen": "200 more, by `label`"}
    means = [[ways[way], f"{fmean(run[way] for run in runs):.1%}"] for way in ways if runs]
    return markdown("Predictions", rows) + markdown("Labelling", [["labels", "accuracy"], *means])


def main() -> None:
    parts = [*TASKS, "labelling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/tokens"))
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--rows", choices=["test", "validation"], default="test")
    arguments, found = parser.parse_args(), {}
    data, part = arguments.data, arguments.rows
    for task in arguments.only if data else ():
        if task == "labelling":
            found[task] = [labelling(data, part, seed) for seed in SEEDS]
            continue
        rows, outside = (
            in_scope(data, task, part),
            [] if task in ("trec", "finer") else strays(data, part),
        )
        for name, selector in bundles(data, arguments.out, task).items():
            found[f"{task}, {name}"] = trust(selector, rows, outside)
    for name, figures in found.items() if part == "test" else ():
        results.save("prediction", name, figures)
    print(tables(None if part == "test" else found))


if __name__ == "__main__":
    main()
