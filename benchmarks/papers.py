"""The tables of docs/papers.md: the ViT on TREC, LSD on images, and AutoSelect's nine tasks.

It can be stopped and started again, like quality.py. Without --data, it prints the tables from the
saved results.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

import distorted
import results
from papers_tables import TABLE_1, tables
from quality import SMALL, shotpick
from quality_tables import load
from shotpick import Selector
from shotpick.bundle import read_manifest

VISION = "hf:HuggingFaceTB/SmolVLM-256M-Instruct"
VIT = ("--method", "autoselect-vit", "--pad-length", 32, "--budget", 1500)
VITS = {"ViT": (*VIT, "--no-gate"), "ViT, untrained": (*VIT, "--recipe", "paper", "--episodes", 0)}
LSD = {"LSD": ("--method", "lsd", "--no-gate", "--budget", 400)}
SOLAR_CELLS = {"pool": 200, "test": 160}
DISTORTED = {"pool": 200, "validation": 300, "test": 200}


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
        self.rows = {part: read(data / f"{part}.jsonl")[-n:] for part, n in sizes.items()}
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
        training = selector.manifest.training or {}
        return {
            "later_picks": len({example.id for examples in shown for example in examples[later]}),
            "same_output": round(fmean(alike), 3),
            "correlation": training["reward_model_correlation"],
            "validation": {name: one["score"] for name, one in training["validation"].items()},
        }

    def policies(self, variants: dict[str, tuple], baselines: list[str]) -> None:
        for variant, options in variants.items():
            name = "".join(filter(str.isalnum, variant))
            self.train(name, *options)
            found = self.evaluate(name, ["policy", *baselines])
            self.save(variant, found.pop("policy") | self.picks(name))
            for baseline, figures in found.items():
                self.save(baseline, figures)

    def save(self, method: str, figures: object) -> None:
        results.save("papers", f"{self.name}: {method}", figures)


def run(data: Path, out: Path, part: str) -> None:
    protocol = {"pool": 100, "validation": 100}
    if part == "vit":
        Trial(part, data / "trec", out, SMALL, protocol | {"test": 400}).policies(VITS, ["random"])
    elif part == "solarcells":
        Trial(part, data / part, out, VISION, SOLAR_CELLS).policies(LSD, ["constant"])
    elif part == "distorted":
        distorted.generate(data / "solarcells/images", out / "generated", DISTORTED)
        Trial(part, out / "generated", out, VISION, DISTORTED).policies(LSD, ["constant"])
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
