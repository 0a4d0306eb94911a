"""The default recipe on SQL, programs and tool calls, with a real LLM.

It can be stopped and started again: bundles and replies are kept, and so are the baselines' scores,
which do not depend on the policy. Without --data, it prints the table from the saved results.
"""

import argparse
from pathlib import Path
from statistics import fmean

import results
from commands import CALLS, LARGER, shotpick
from shotpick import Selector, read_examples
from shotpick_training import EvalSettings, open_llm
from shotpick_training.evaluation.methods import METHODS
from shotpick_training.evaluation.setup import Setup
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task
from tables import gap, markdown, right

TASKS = ("geosql", "overnight_template", "smcalflow", "snips")
BASELINES, ROWS, METRIC = ("knn", "bm25", "set-bsr"), 240, "exact_match"


def measure(data: Path, bundle: Path, name: str) -> None:
    if not (bundle / "manifest.json").exists():
        files = [data / "pool.jsonl", "--validation", data / "validation.jsonl", "--out", bundle]
        recipe = ["--metric", METRIC, "--budget", CALLS, "--max-shots", 4, "--resume"]
        shotpick("train", *files, "--llm", LARGER, *recipe)
    selector, test = Selector.load(bundle), read_examples(data / "test.jsonl")[:ROWS]
    task = infer_task(list(selector.pool), metric=METRIC)
    meter = Meter(open_llm(LARGER), ReplyCache(EvalSettings().cache_dir), METRIC)
    scorer, setup = Scorer(task, selector.manifest.template, meter), Setup(selector, task, ROWS)
    saved = results.load("structured").get(name, {})
    saved |= {"policy": None, "winner": selector.manifest.training["winner"]}
    for method in ("policy", *BASELINES):
        before = saved.get(method) or {"right": "", "tokens": 0, "shots": 0}
        if rows := test[(done := len(before["right"])) :]:
            (picker := METHODS[method](setup, scorer, None)).configure()
            found = scorer(trials := [(row, picker.select(row)) for row in rows])
            sums = {
                "tokens": sum(one.prompt_tokens for one in found),
                "shots": sum(len(shown) for _, shown in trials),
            }
            saved[method] = {
                "right": before["right"] + "".join(str(round(one.score)) for one in found),
                **{k: round((done * before[k] + sums[k]) / len(test), 2) for k in sums},
            }
            results.save("structured", name, saved)


def tables() -> str:
    saved, names = results.load("structured"), [*BASELINES, "policy"]
    header = ["task", "rows", "kNN", "BM25", "Set-BSR", "Shotpick", "points over the best baseline"]
    rows, means = [[*header, "shots", "tokens, of kNN's"]], []
    for task, found in saved.items():
        size = min(len(found[name]["right"]) for name in names)  # A run may have been stopped.
        marks = {name: right(found[name])[:size] for name in names}
        best, policy = max((marks[name] for name in BASELINES), key=sum), found["policy"]
        scores = [fmean(marks[name]) for name in names]
        means.append([*scores, 100 * (scores[-1] - fmean(best))])
        costs = [f"{policy['shots']:.1f}", f"{policy['tokens'] / found['knn']['tokens']:.0%}"]
        shown = [f"{score:.3f}" for score in scores]
        rows.append([task, len(best), *shown, gap(marks["policy"], best), *costs])
    *scores, lead = map(fmean, zip(*means, strict=True))
    rows.append(["mean", "", *(f"{score:.3f}" for score in scores), f"{lead:+.1f}", "", ""])
    return markdown("Exact match", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/structured"))
    parser.add_argument("--only", nargs="*", choices=TASKS, default=TASKS)
    arguments = parser.parse_args()
    for name in arguments.only if arguments.data else ():
        measure(arguments.data / name, arguments.out / name, name)
    print(tables())


if __name__ == "__main__":
    main()
