"""Reproduces the tables of docs/papers.md: AutoSelect's protocol on TREC, and solar cells.

Like quality.py, it can be stopped and started again.
"""

import argparse
import json
from pathlib import Path

from quality import RECIPE, SMALL, shotpick
from quality_tables import load, markdown, points

VISION = "hf:HuggingFaceTB/SmolVLM-256M-Instruct"

# For each data set: its LLM, its rows, each bundle's options, and the baselines.
PLANS = {
    "trec": (
        SMALL,
        {"pool": 100, "validation": 100, "test": 400},
        {
            "autoselect-vit": ["--pad-length", 32, "--episodes", 400, "--budget", 15_000],
            "autoselect": ["--budget", 300, *RECIPE],
        },
        ["knn", "random"],
    ),
    "solarcells": (
        VISION,
        {"pool": 200, "validation": 50, "test": 80},
        {"lsd": ["--budget", 160], "autoselect": ["--budget", 100, *RECIPE]},
        ["knn", "random", "zero-shot", "constant"],
    ),
}


def subset(source: Path, out: Path, count: int) -> Path:
    """The last rows of a file: the first test rows of TREC shaped the default policy."""
    rows = [json.loads(line) for line in source.read_text().splitlines()[-count:]]
    for row in rows:
        if "image" in row:
            row["image"] = str(source.parent.resolve() / row["image"])
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return out


def run(data: Path, out: Path, task: str) -> str:
    llm, sizes, methods, baselines = PLANS[task]
    pool, validation, test = (
        subset(data / task / f"{part}.jsonl", out / task / f"{part}.jsonl", count)
        for part, count in sizes.items()
    )
    for method, options in methods.items():
        bundle, report = out / task / method, out / task / f"report-{method}"
        if not (bundle / "manifest.json").exists():
            files = [pool, "--validation", validation, "--out", bundle]
            shotpick("train", *files, "--llm", llm, "--method", method, "--resume", *options)
        if not (report / "report.html").exists():
            names = ",".join(["policy", *(baselines if method == "autoselect" else [])])
            shotpick("eval", bundle, test, "--out", report, "--llm", llm, "--methods", names)
    reports = {method: load(out, task, method).methods for method in methods}
    found = {method: report["policy"] for method, report in reports.items()}
    found |= {name: reports["autoselect"][name] for name in baselines}
    header = ["score", "against kNN, x 100", "unparseable", "calls", "shots"]
    rows: list[list[object]] = [["", *header, "query similarity", "pairwise", "label spread"]]
    for name, m in found.items():
        likeness = [m.query_similarity, m.pairwise_similarity, m.label_spread]
        figures = [f"{m.score:.3f}", points(m, found["knn"]), m.unparseable, m.llm_calls]
        shown = ["" if value is None else f"{value:.2f}" for value in likeness]
        rows.append([name, *figures, f"{m.mean_shots:.1f}", *shown])
    (out / f"{task}.md").write_text(table := markdown(task, rows))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/papers"))
    parser.add_argument("--only", nargs="*", choices=PLANS, default=PLANS)
    arguments = parser.parse_args()
    for task in arguments.only:
        print(run(arguments.data, arguments.out, task))


if __name__ == "__main__":
    main()
