"""Short prompts and the equal budget in docs/quality.md, through the `shotpick` command.

Finished bundles and reports in --out are kept and LLM calls are cached, so it can be stopped and
started again. Remove --out after changing the code.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import results
from quality_tables import TASKS, load, plot, tables

SMALL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
RECIPE = ("--picks", "aim", "--prefer-short", "--precision", "float32", "--max-shots", 4)
CONTROLS = "policy-shuffled,policy-fixed"

# The first 200 test rows of these shaped the design, so figures come from the rows after them.
SEEN = {"trec": 200, "sst5": 200, "banking77": 200}


class Benchmark:
    def __init__(self, data: Path, out: Path) -> None:
        self.data, self.out = data, out

    def train(self, task: str, name: str, llm: str, *options: object) -> None:
        data, bundle = self.data / task, self.out / task / name
        if not (bundle / "manifest.json").exists():
            files = [data / "pool.jsonl", "--validation", data / "validation.jsonl"]
            shotpick("train", *files, "--out", bundle, "--llm", llm, "--resume", *options)

    def evaluate(
        self,
        task: str,
        name: str,
        methods: str,
        *options: object,
        report: str = "",
        rows: int = 300,
    ) -> None:
        out = self.out / task / f"report-{report or name}"
        if not (out / "report.html").exists():
            files = [self.out / task / name, self.data / task / "test.jsonl", "--out", out]
            chosen = ["--skip", SEEN.get(task, 0), "--limit", rows, "--methods", methods]
            shotpick("eval", *files, *chosen, "--llm", SMALL, *options)

    def task(self, task: str) -> None:
        self.train(task, "feedback", SMALL, "--tune-encoder", *RECIPE)
        self.train(task, "none", "none", "--tune-encoder", *RECIPE)
        methods = ["policy", "knn", "policy-majority", *([CONTROLS] if task == "trec" else [])]
        manifest = json.loads((self.out / task / "feedback/manifest.json").read_text())
        methods += ["knn-tuned"] if manifest["encoder"]["tuned"] else []
        self.evaluate(task, "feedback", ",".join(methods))
        self.evaluate(task, "none", "policy")

    def larger_llm(self) -> None:
        self.train("trec", "feedback", SMALL, "--tune-encoder", *RECIPE)
        self.evaluate("trec", "feedback", "policy", "--llm", LARGER, report="larger", rows=200)

    def equal_budget(self, methods: str = "all") -> None:
        options = ["--budget", 500, "--precision", "float32", "--max-shots", 4]
        self.train("trec", "equal", SMALL, *options)
        validation = ["--validation", self.data / "trec/validation.jsonl"]
        self.evaluate("trec", "equal", methods, "--budget", 500, *validation, rows=100)
        for name, found in load(self.out, "trec", "equal").methods.items():
            figures = {"accuracy": found.score, "calls": found.llm_calls, "shots": found.mean_shots}
            results.save("equal_budget", name, figures)

    def transfer(self) -> None:
        self.train("sst5", "feedback", SMALL, "--tune-encoder", *RECIPE)
        self.train("sst2", "inherited", "none", "--init-from", self.out / "sst5/feedback")
        self.train("sst2", "none", "none", *RECIPE)
        for name in ("inherited", "none"):
            self.evaluate("sst2", name, "policy")


def shotpick(*arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    print("shotpick", *words, flush=True)
    subprocess.run([sys.executable, "-m", "shotpick_cli", *words], check=True)


def main() -> None:
    extras = ["larger_llm", "equal_budget", "transfer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/quality"))
    parser.add_argument("--only", nargs="*", choices=[*TASKS, *extras], help="skips the tables")
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.data, arguments.out)
    for part in arguments.only or [*TASKS, *extras]:
        benchmark.task(part) if part in TASKS else getattr(benchmark, part)()
    if not arguments.only:
        (arguments.out / "tables.md").write_text(text := tables(arguments.out))
        plot(arguments.out, arguments.out / "quality.png")
        print(text)


if __name__ == "__main__":
    main()
