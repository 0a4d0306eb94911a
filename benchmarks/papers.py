"""The papers' own models: the ViT on TREC, and LSD on images.

It can be stopped and started again. Without --data, it prints the tables from the saved results.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

import distorted
import results
from commands import SMALL, shotpick
from shotpick_training.evaluation import Report
from tables import gap, markdown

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
            for method, found in Report.model_validate_json(
                (out / "report.json").read_bytes()
            ).methods.items()
        }

    def policies(self, variants: dict[str, tuple], baselines: list[str]) -> None:
        for variant, options in variants.items():
            name = "".join(filter(str.isalnum, variant))
            self.train(name, *options)
            found = self.evaluate(name, ["policy", *baselines])
            self.save(variant, found.pop("policy"))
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
    else:
        distorted.generate(data / "solarcells/images", out / "generated", DISTORTED)
        Trial(part, out / "generated", out, VISION, DISTORTED).policies(LSD, ["constant"])


def table(part: str, score: str, rival: str) -> str:
    saved = results.load("papers").items()
    found = {key.partition(": ")[2]: one for key, one in saved if key.startswith(f"{part}: ")}
    sign, rows = -1 if score == "accuracy" else 1, [["method", score, f"against {rival}", "calls"]]
    for name, m in sorted(found.items(), key=lambda item: sign * fmean(item[1]["scores"])):
        against = gap(m["scores"], found[rival]["scores"], 100 if score == "accuracy" else 1)
        rows.append([name, f"{fmean(m['scores']):.3f}", against, m.get("calls", 0)])
    return markdown(part, rows)


def tables() -> str:
    images = (table(part, "MAE", "knn") for part in ("solarcells", "distorted"))
    return "".join([table("vit", "accuracy", "ViT, untrained"), *images])


def main() -> None:
    parts = ["vit", "solarcells", "distorted"]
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
