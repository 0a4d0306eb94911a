"""Tallies a frontier model's recorded answers, to single queries and as an agent.

No LLM is called. Without --data, it prints the tables from the saved results.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import results
from masking import rows_of
from shotpick import Template, read_examples
from shotpick.prompts.tokens import estimate_tokens
from tables import gap, markdown, right

WAYS = {"knn4": "kNN, 4 shots", "knn16": "kNN, 16 shots", "shotpick": "Shotpick"}
ARMS = {
    "none": "nothing",
    "calls": "the calls of two similar conversations",
    "episodes": "those two conversations, whole",
    "note": "a note at each step",
    "guide": "500 tokens of rules",
}


def tally(data: Path) -> None:
    answers, ways = rows_of(data / "large_model/queries.jsonl"), defaultdict(list)
    tasks = {answer["task"] for answer in answers}
    pools = {e.id: e for task in tasks for e in read_examples(data / task / "pool.jsonl")}
    for answer in sorted(answers, key=lambda answer: answer["query"]):
        written = "".join(Template().demonstration(pools[name]) for name in answer["shown"])
        ways[answer["task"], answer["picked_by"]].append((answer, estimate_tokens(written)))
    steps = rows_of(data / "large_model/steps.jsonl")
    for step in sorted(steps, key=lambda step: (step["run"], step["place"])):
        ways[step["task"], step["arm"]].append((step, 0))
    found = defaultdict(dict)
    for (task, way), own in ways.items():
        marks = "".join(str(int(answer["right"])) for answer, _ in own)
        found[task][way] = {"right": marks, "tokens": round(fmean(size for _, size in own))}
    for task, figures in found.items():
        results.save("large_model", task, figures)


def tables() -> str:
    saved = results.load("large_model")
    tasks = [found for found in saved.values() if "knn4" in found]
    labels = [found for found in tasks if "none" in found]
    queries = [["tasks", "rows", "examples", "exact match", "points over kNN, 4 shots", "tokens"]]
    for name, own, ways in (
        ("all five", tasks, WAYS),
        ("the two with labels", labels, WAYS | {"none": "none"}),
    ):
        marks = {way: right(*(found[way] for found in own)) for way in ways}
        for way, title in ways.items():
            tokens = f"{fmean(found[way]['tokens'] for found in own):,.0f}"
            figures = [f"{fmean(marks[way]):.3f}", gap(marks[way], marks["knn4"]), tokens]
            queries.append([name, len(marks[way]), title, *figures])
    steps = [["log", "steps", "the model is given", "takes the logged step", "points over nothing"]]
    for task in ("state_support", "sgd_agent"):
        marks = {arm: right(saved[task][arm]) for arm in ARMS}
        for arm, title in ARMS.items():
            figures = [f"{fmean(marks[arm]):.2f}", gap(marks[arm], marks["none"])]
            steps.append([task, len(marks[arm]), title, *figures])
    return markdown("Single queries", queries) + markdown("Steps", steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds large_model/, and each task's folder")
    if data := parser.parse_args().data:
        tally(data)
    print(tables())
