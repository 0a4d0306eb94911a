"""A frontier model's recorded answers, as the table of docs/quality.md. No LLM is called.

Without --data, it prints the table from the saved results.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import results
from papers_tables import gap
from quality_tables import markdown
from shotpick import Template, read_examples
from shotpick.prompts.tokens import estimate_tokens


def tally(data: Path) -> None:
    lines = (data / "large_model/answers.jsonl").read_text().splitlines()
    answers = sorted(map(json.loads, lines), key=lambda answer: answer["query"])
    tasks, ways = {answer["task"] for answer in answers}, defaultdict(list)
    pools = {e.id: e for task in tasks for e in read_examples(data / task / "pool.jsonl")}
    for answer in answers:
        ways[f"{answer['picked_by']} {len(answer['shown'])}"].append(answer)
    for way, own in ways.items():
        written = ("".join(Template().demonstration(pools[i]) for i in a["shown"]) for a in own)
        right = "".join(str(int(answer["right"])) for answer in own)
        results.save(
            "large_model",
            way,
            {"right": right, "tokens": round(fmean(map(estimate_tokens, written)))},
        )


def table() -> str:
    saved, rows = (
        results.load("large_model"),
        [["shots", "kNN", "policy", "points over kNN", "tokens of kNN's examples"]],
    )
    for shots in (1, 4, 12):
        knn, policy = ([*map(int, saved[f"{way} {shots}"]["right"])] for way in ("knn", "shotpick"))
        rows.append(
            [
                shots,
                f"{fmean(knn):.3f}",
                f"{fmean(policy):.3f}",
                gap(policy, knn),
                saved[f"knn {shots}"]["tokens"],
            ]
        )
    return markdown("A frontier model", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds large_model/, and each task's folder")
    if data := parser.parse_args().data:
        tally(data)
    print(table())
