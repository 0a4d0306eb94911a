"""The default recipe on structured outputs and on labels, and its gain by the LLM's size.

It can be stopped and started again, like quality.py. Without --data, it prints the tables from the
saved results.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

import results
from papers_tables import gap
from quality import LARGER, SEEN, SMALL, Benchmark, shotpick
from quality_tables import markdown

TASKS = ("geosql", "overnight_template", "smcalflow", "snips")
LABELS = ("trec", "banking77")
SIZED = ("geosql", "trec")
SIZES = {"135M": SMALL, "360M": LARGER, "1.7B": "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"}
BASELINES = ("knn", "bm25", "set-bsr")
METRIC = ("--metric", "exact_match")


class Structured(Benchmark):
    def task(self, task: str) -> None:
        self.train_feedback(task)
        self.train(task, "none", "none", *METRIC)
        found = self.scores(task, "none", ["policy", *BASELINES], LARGER, 120)
        found["none"] = found.pop("policy")
        found["feedback"] = self.scores(task, "feedback", ["policy"], LARGER, 120)["policy"]
        manifest = json.loads((self.out / task / "feedback/manifest.json").read_text())
        results.save("structured", task, found | {"winner": manifest["training"]["winner"]})

    def train_feedback(self, task: str) -> None:
        recipe = (SMALL, "--tune-encoder") if task in LABELS else (LARGER, "--budget", 500, *METRIC)
        self.train(task, "feedback", *recipe)

    def labels(self, task: str) -> None:
        self.train_feedback(task)
        results.save("labels", task, self.scores(task, "feedback", ["policy"], SMALL, 300))

    def size(self, task: str, size: str) -> None:
        """One bundle for each task, trained on one LLM, and answered by each."""
        self.train_feedback(task)
        results.save(
            "sizes", f"{task} {size}", self.scores(task, "feedback", ["policy"], SIZES[size], 100)
        )

    def scores(self, task: str, name: str, methods: list[str], llm: str, rows: int) -> dict:
        out = self.out / task / f"report-{name}-{llm.partition('-')[2]}-{rows}"
        if not (out / "report.html").exists():
            files = [self.out / task / name, self.data / task / "test.jsonl", "--out", out]
            chosen = ["--skip", SEEN.get(task, 0), "--limit", rows, "--methods", ",".join(methods)]
            shotpick("eval", *files, *chosen, "--llm", llm)
        return {
            method: {
                "right": "".join(str(round(score)) for score in found["scores"]),
                "tokens": round(found["mean_prompt_tokens"], 1),
                "shots": round(found["mean_shots"], 2),
            }
            for method, found in json.loads((out / "report.json").read_text())["methods"].items()
        }


def right(*runs: dict) -> list[int]:
    return [int(mark) for run in runs for mark in run["right"]]


def against_knn(file: str, names: Iterable[str]) -> list[list[str]]:
    saved, rows = results.load(file), [["", "kNN", "policy", "points over kNN", "shots"]]
    for name in filter(saved.__contains__, names):
        found = saved[name]
        knn, policy = right(found["knn"]), right(found["policy"])
        figures = [f"{fmean(knn):.3f}", f"{fmean(policy):.3f}", gap(policy, knn)]
        rows.append([name, *figures, f"{found['policy']['shots']:.1f}"])
    return rows


def tables() -> str:
    saved, names = results.load("structured"), [*BASELINES, "none", "feedback"]
    groups = {task: [found] for task, found in saved.items()}
    if len(saved) == len(TASKS):
        groups["mean"] = list(saved.values())
    scores, gaps = (
        [["task", *names]],
        [["task", "best baseline", "none", "shots", "tokens"]],
    )
    for task, found in groups.items():
        marks = {name: right(*(one[name] for one in found)) for name in names}
        best = right(
            *(max((one[b] for b in BASELINES), key=lambda r: sum(right(r))) for one in found)
        )
        scores.append([task, *(f"{fmean(marks[name]):.3f}" for name in names)])
        shots = fmean(one["feedback"]["shots"] for one in found)
        tokens = fmean(one["feedback"]["tokens"] / one["none"]["tokens"] for one in found)
        against = (gap(marks["feedback"], other) for other in (best, marks["none"]))
        gaps.append([task, *against, f"{shots:.1f}", f"{tokens:.0%}"])
    titled = {"Exact match": scores, "Feedback, in points over": gaps}
    sizes = (f"{task} {size}" for task in SIZED for size in SIZES)
    titled |= {"Labels": against_knn("labels", LABELS), "By size": against_knn("sizes", sizes)}
    return "\n".join(markdown(title, rows) for title, rows in titled.items())


def main() -> None:
    parts = [*TASKS, *LABELS, *(f"{task}:{size}" for task in SIZED for size in SIZES)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/structured"))
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    arguments = parser.parse_args()
    benchmark = Structured(arguments.data, arguments.out)
    for part in arguments.only if arguments.data else ():
        if ":" in part:
            benchmark.size(*part.split(":"))
        else:
            benchmark.task(part) if part in TASKS else benchmark.labels(part)
    print(tables())


if __name__ == "__main__":
    main()
