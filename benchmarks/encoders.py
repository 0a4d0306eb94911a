"""Accuracy with each form of the encoder, for docs/speed.md. It can be stopped and started again.

Without --data, it prints the table from the saved results.
"""

import argparse
from pathlib import Path
from statistics import fmean

import results
from quality import SEEN, SMALL, Benchmark
from quality_tables import markdown
from shotpick import Selector, Template, read_examples
from shotpick_training import open_llm
from shotpick_training.evaluation.setup import picks
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task
from shotpick_training.settings import default_cache_dir
from static_rival import StaticKnn
from structured import CALLS, right

TASKS, ROWS = ("trec", "banking77"), 300
FORMS = {
    "default": [],
    "float32": ["--precision", "float32"],
    "fast": ["--encoder", "fast"],
    "tuned": ["--tune-encoder"],
    "3 layers": ["--tune-encoder", "--encoder-layers", 3],
    "2 layers": ["--tune-encoder", "--encoder-layers", 2],
}
STATIC = "kNN on model2vec"


def measure(benchmark: Benchmark, task: str, form: str) -> dict:
    pool = list(read_examples(benchmark.data / task / "pool.jsonl"))
    test = list(read_examples(benchmark.data / task / "test.jsonl"))[SEEN[task] :][:ROWS]
    if form == STATIC:
        rival = StaticKnn(pool, benchmark.out / "model2vec")
        trials = [(row, rival.select(row.input)) for row in test]
    else:
        # So small an LLM is misled by the warm start's hedges, so the policy needs its feedback.
        # Without the gate, since a bundle that falls back on kNN has the stock encoder.
        recipe = ["--budget", CALLS, "--max-shots", 4, "--no-gate", *FORMS[form]]
        benchmark.train(task, name := f"encoder-{form.replace(' ', '-')}", SMALL, *recipe)
        selector = Selector.load(benchmark.out / task / name)
        trials = [(row, picks(selector, row, 4)) for row in test]
    meter = Meter(open_llm(SMALL), ReplyCache(default_cache_dir()), "accuracy")
    outcomes = Scorer(infer_task(pool), Template().fitted(pool[0]), meter)(trials)
    return {"right": "".join(str(round(outcome.score)) for outcome in outcomes)}


def main() -> None:
    forms = [*FORMS, STATIC]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/quality"))
    parser.add_argument("--only", nargs="*", choices=TASKS, default=TASKS)
    parser.add_argument("--forms", nargs="*", choices=forms, default=forms)
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.data, arguments.out)
    for task in arguments.only if arguments.data else ():
        for form in arguments.forms:
            results.save("encoders", f"{task} {form}", measure(benchmark, task, form))
    saved, rows = results.load("encoders"), [["accuracy", *TASKS, "mean"]]
    for form in forms:
        scores = [
            fmean(right(saved[name])) for task in TASKS if (name := f"{task} {form}") in saved
        ]
        rows += [[form, *(f"{s:.3f}" for s in [*scores, fmean(scores)])]] if scores else []
    print(markdown("Encoders", rows))


if __name__ == "__main__":
    main()
