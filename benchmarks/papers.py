"""The tables of docs/papers.md: the ViT on TREC, LSD on images, and AutoSelect's nine tasks.

It can be stopped and started again, like quality.py. Without --data, it prints the tables from the
saved results.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean

import distorted
import results
from papers_tables import TABLE_1, tables
from quality import SMALL, shotpick
from quality_tables import load
from shotpick import Selector, read_examples
from shotpick.bundle import read_manifest
from shotpick_training import EvalSettings
from shotpick_training.llm import llm_for
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task

VISION = "hf:HuggingFaceTB/SmolVLM-256M-Instruct"
NEAREST = ("--start", "nearest")
VIT = ("--method", "autoselect-vit", "--pad-length", 32, "--budget", 15_000)
VITS = {
    "nearest, per query": (*VIT, "--episodes", 400, *NEAREST, "--reward", "query"),
    "nearest, 1 episode": (*VIT, "--episodes", 1, *NEAREST, "--reward", "query"),
    "paper's settings": (*VIT, "--episodes", 400),
}
LSDS = {
    "paper's settings": ("--method", "lsd", "--budget", 160),
    "nearest": ("--method", "lsd", "--budget", 160, *NEAREST),
}
IMAGES = {"pool": 200, "validation": 0, "test": 80}


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def write(path: Path, rows: list[dict]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Trial:
    """One data set, cut to its last rows: the first test rows of TREC shaped the default policy."""

    def __init__(self, name: str, data: Path, out: Path, llm: str, sizes: dict[str, int]) -> None:
        self.name, self.folder, self.llm = name, out / name, llm
        self.rows = {part: read(data / f"{part}.jsonl")[-n:] for part, n in sizes.items() if n}
        for part, rows in self.rows.items():
            for row in rows:
                if "image" in row:
                    row["image"] = str(data.resolve() / row["image"])
            write(self.folder / f"{part}.jsonl", rows)

    def train(self, name: str, *options: object) -> None:
        if not (self.folder / name / "manifest.json").exists():
            files = [self.folder / "pool.jsonl", "--out", self.folder / name]
            if "validation" in self.rows:
                files += ["--validation", self.folder / "validation.jsonl"]
            shotpick("train", *files, "--llm", self.llm, "--resume", "--max-shots", 4, *options)

    def evaluate(self, name: str, methods: list[str]) -> dict:
        out = self.folder / f"report-{name}"
        if not (out / "report.html").exists():
            files = [self.folder / name, self.folder / "test.jsonl", "--out", out]
            shotpick("eval", *files, "--llm", self.llm, "--methods", ",".join(methods))
        return {
            method: {
                "scores": [round(score, 3) if score % 1 else int(score) for score in found.scores],
                "calls": found.llm_calls,
                "shots": round(found.mean_shots, 2),
                "unparseable": found.unparseable,
            }
            for method, found in load(self.folder.parent, self.name, name).methods.items()
        }

    def picks(self, name: str) -> dict:
        """How the picks depend on the query."""
        selector, test = Selector.load(self.folder / name), self.rows["test"]
        shown = [
            selector.select(
                row["input"], image=Path(row["image"]) if "image" in row else None
            ).demonstrations
            for row in test
        ]
        alike = [
            str(example.output) == row["output"]
            for row, examples in zip(test, shown, strict=True)
            for example in examples
        ]
        # LSD's first pick is always the nearest neighbour, so it is left out.
        later = slice(-1) if selector.manifest.policy.order == "reversed" else slice(1, None)
        return {
            "later_picks": len({example.id for examples in shown for example in examples[later]}),
            "same_output": round(fmean(alike), 3),
            "loss": (selector.manifest.training or {}).get("loss"),
        }

    def policies(self, variants: dict[str, tuple], baselines: list[str]) -> None:
        for variant, options in variants.items():
            name = "".join(filter(str.isalnum, variant))
            self.train(name, *options)
            found = self.evaluate(name, ["policy", *baselines])
            self.save(variant, found.pop("policy") | self.picks(name))
            for baseline, figures in found.items():
                self.save(baseline, figures)

    def ideal(self) -> None:
        """A control that cheats: it shows only examples with the query's own answer."""
        template, rng = read_manifest(self.folder / "nearest").template, random.Random(0)
        pool = list(read_examples(self.folder / "pool.jsonl"))
        task = infer_task(pool)
        meter = Meter(
            llm_for(self.llm, template), ReplyCache(EvalSettings().cache_dir), task.metric.name
        )
        trials = [
            (query, rng.sample([e for e in pool if e.output == query.output], 4))
            for query in read_examples(self.folder / "test.jsonl")
        ]
        outcomes = Scorer(task, template, meter)(trials)
        self.save("ideal picks", {"scores": [round(outcome.score, 3) for outcome in outcomes]})

    def save(self, method: str, figures: object) -> None:
        results.save("papers", f"{self.name}: {method}", figures)


def run(data: Path, out: Path, part: str) -> None:
    protocol = {"pool": 100, "validation": 100}
    if part == "vit":
        Trial(part, data / "trec", out, SMALL, protocol | {"test": 400}).policies(VITS, ["random"])
    elif part == "solarcells":
        Trial(part, data / part, out, VISION, IMAGES).policies(LSDS, ["random", "constant"])
    elif part == "distorted":
        distorted.generate(data / "solarcells/images", out / "generated", IMAGES)
        trial = Trial(part, out / "generated", out, VISION, IMAGES)
        trial.policies({"nearest": LSDS["nearest"]}, ["random", "constant"])
        trial.ideal()
    else:
        rows = 50 if part == "timedial" else 100  # Its prompts are four times the others'.
        trial = Trial(part, data / part, out, SMALL, protocol | {"test": rows})
        trial.train("default", "--budget", 200)
        for method, figures in trial.evaluate("default", ["policy", "random"]).items():
            trial.save(method, figures)
        trial.save("winner", read_manifest(trial.folder / "default").training["winner"])
        test = trial.rows["test"]
        outputs = [row["output"] for row in test]
        # Guessing among a row's own choices; or else, always giving the commonest answer.
        guess = fmean(1 / len(row["choices"]) for row in test) if "choices" in test[0] else None
        trial.save("chance", round(guess or max(map(outputs.count, outputs)) / len(test), 3))


def main() -> None:
    parts = ["vit", "solarcells", "distorted", *TABLE_1]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/papers"))
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    arguments = parser.parse_args()
    for part in arguments.only if arguments.data else ():
        run(arguments.data, arguments.out, part)
    print(tables())


if __name__ == "__main__":
    main()
