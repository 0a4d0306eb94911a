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
from shotpick import Selector, read_examples
from shotpick_training import EvalSettings
from shotpick_training.evaluation.setup import picks
from shotpick_training.llm import llm_for
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task

TASKS = ("geosql", "overnight_template", "smcalflow", "snips")
LABELS = ("trec", "banking77")
SIZED = ("geosql", "trec")
SIZES = {"135M": SMALL, "360M": LARGER, "1.7B": "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"}
BASELINES = ("knn", "bm25", "set-bsr")
CALLS = 300
METRIC = ("--metric", "exact_match")


class Structured(Benchmark):
    def task(self, task: str) -> None:
        """Score the policy, and the baselines unless they are saved: they do not change with it."""
        self.train_feedback(task)
        file, llm, rows = ("labels", SMALL, 300) if task in LABELS else ("structured", LARGER, 120)
        baselines = ["knn"] if task in LABELS else [*BASELINES]
        saved = results.load(file).get(task) or self.scores(task, "feedback", baselines, llm, rows)
        selector = Selector.load(self.out / task / "feedback")
        found = {name: saved[name] for name in baselines}
        found["policy"] = self.answered(selector, task, llm, rows)
        results.save(file, task, found | {"winner": selector.manifest.training["winner"]})

    def train_feedback(self, task: str) -> None:
        recipe = (SMALL, "--tune-encoder") if task in LABELS else (LARGER, *METRIC)
        self.train(task, "feedback", *recipe, "--budget", CALLS, "--max-shots", 4)

    def answered(self, selector: Selector, task: str, llm: str, rows: int) -> dict:
        """Score the policy alone, as `eval` would."""
        test = read_examples(self.data / task / "test.jsonl")[SEEN.get(task, 0) :][:rows]
        template, metric = selector.manifest.template, selector.manifest.training["metric"]
        meter = Meter(llm_for(llm, template), ReplyCache(EvalSettings().cache_dir), metric)
        trials = [(row, picks(selector, row, selector.manifest.max_shots)) for row in test]
        found = Scorer(infer_task(list(selector.pool), metric=metric), template, meter)(trials)
        return {
            "right": "".join(str(round(one.score)) for one in found),
            "tokens": round(fmean(one.prompt_tokens for one in found), 1),
            "shots": round(fmean(len(shown) for _, shown in trials), 2),
        }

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
    saved, names = results.load("structured"), [*BASELINES, "policy"]
    groups = {task: [found] for task, found in saved.items() if "policy" in found}
    if len(groups) == len(TASKS):
        groups["mean"] = list(saved.values())
    scores = [["task", *names, "points over the best baseline", "shots", "tokens, of kNN's"]]
    for task, found in groups.items():
        marks = {name: right(*(one[name] for one in found)) for name in names}
        best = right(
            *(max((one[b] for b in BASELINES), key=lambda r: sum(right(r))) for one in found)
        )
        shots = fmean(one["policy"]["shots"] for one in found)
        tokens = fmean(one["policy"]["tokens"] / one["knn"]["tokens"] for one in found)
        figures = [gap(marks["policy"], best), f"{shots:.1f}", f"{tokens:.0%}"]
        scores.append([task, *(f"{fmean(marks[name]):.3f}" for name in names), *figures])
    sizes = (f"{task} {size}" for task in SIZED for size in SIZES)
    titled = {"Labels": against_knn("labels", LABELS), "By size": against_knn("sizes", sizes)}
    return "\n".join(
        markdown(title, rows) for title, rows in ({"Exact match": scores} | titled).items()
    )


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
            benchmark.task(part)
    print(tables())


if __name__ == "__main__":
    main()
