"""The tables of docs/papers.md, from the results that papers.py saved."""

from statistics import fmean

import results
from quality_tables import markdown
from shotpick_training.evaluation.intervals import interval, paired
from shotpick_training.scoring.paired import paired_test

# The paper's accuracy with random examples, and with AutoSelect.
TABLE_1 = {
    "agnews": (0.767, 0.845),
    "amazon": (0.911, 0.951),
    "sst2": (0.900, 0.946),
    "trec": (0.217, 0.393),
    "winowhy": (0.454, 0.657),
    "epistemic_reasoning": (0.463, 0.601),
    "timedial": (0.654, 0.738),
    "hyperbaton": (0.516, 0.663),
    "aqua": (0.348, 0.395),
}
METHODS = ("random", "knn", "policy")


def saved(part: str) -> dict:
    found = results.load("papers").items()
    return {key.partition(": ")[2]: value for key, value in found if key.startswith(f"{part}: ")}


def gap(ours: list[float], theirs: list[float], scale: int = 100) -> str:
    if ours is theirs:
        return ""
    difference, (low, high) = paired(ours, theirs)
    shown = [f"{scale * x:+.{1 if scale == 100 else 3}f}" for x in (difference, low, high)]
    return "{} ({}, {})".format(*shown) + "\\*" * paired_test(ours, theirs).significant


def methods(part: str, score: str, rival: str) -> str:
    found, sign = saved(part), -1 if score == "accuracy" else 1
    rows = [["", score, f"against {rival}", "calls", "later picks", "same output"]]
    for name, m in sorted(found.items(), key=lambda item: sign * fmean(item[1]["scores"])):
        against = gap(m["scores"], found[rival]["scores"], 100 if score == "accuracy" else 1)
        alike = f"{m['same_output']:.0%}" if "same_output" in m else ""
        figures = [m.get("calls", 0), m.get("later_picks", ""), alike]
        rows.append([name, f"{fmean(m['scores']):.3f}", against, *figures])
    return markdown(part, rows)


def nine_tasks() -> str:
    found = {task: saved(task) for task in TABLE_1 if "chance" in saved(task)}
    header = ["task", "rows", "chance", "random", "kNN", "policy", "points over kNN", "exported"]
    rows = [[*header, "paper: random", "AutoSelect"]]
    for task, one in found.items():
        scores = [one[name]["scores"] for name in METHODS]
        at_chance = all(interval(marks, binary=True)[0] <= one["chance"] for marks in scores)
        means = [f"{x:.2f}" for x in (one["chance"], *map(fmean, scores))]
        paper = [f"{x:.3f}" for x in TABLE_1[task]]
        name = task + ", at chance" * at_chance
        lead = gap(scores[2], scores[1])
        rows.append([name, len(scores[0]), *means, lead, one["winner"], *paper])
    if found:
        # Each task counts once, however many rows it has.
        total = sum(len(one["knn"]["scores"]) for one in found.values())
        weighted = [
            [
                mark * total / len(found) / len(one[name]["scores"])
                for one in found.values()
                for mark in one[name]["scores"]
            ]
            for name in METHODS
        ]
        means = ["{:.3f} ({:.3f}, {:.3f})".format(fmean(w), *interval(w)) for w in weighted]
        paper = [f"{fmean(TABLE_1[task][i] for task in found):.3f}" for i in (0, 1)]
        rows.append(["mean", total, "", *means, gap(weighted[2], weighted[1]), "", *paper])
    return markdown("AutoSelect's Table 1", rows)


def tables() -> str:
    images = [methods(part, "MAE", "knn") for part in ("solarcells", "distorted")]
    return "\n".join([methods("vit", "accuracy", "ViT, untrained"), *images, nine_tasks()])
