"""How well the guard and the audit work. No LLM is called.

Without --data, it prints the tables from the saved results.
"""

import argparse
import random
from pathlib import Path
from statistics import fmean

import numpy as np

import results
from shotpick import Selector, read_examples
from shotpick.audit import audit
from shotpick_service.outcomes.selection_id import SOURCES
from shotpick_service.rollouts.guard import worse
from tables import markdown


def stops(
    rng: np.random.Generator, old: float, new: float, share: float, outcomes: int
) -> str | None:
    """Simulate a split, and return the version that the guard stops. It looks at every tenth."""
    scores, tried = np.zeros((2, SOURCES + 1, 3)), (rng.random(outcomes) < share).astype(int)
    right, sources = (
        rng.random(outcomes) < np.where(tried, new, old),
        rng.integers(SOURCES, size=outcomes),
    )
    rows = np.stack([np.ones(outcomes), right, right], 1)
    for part in np.split(np.arange(outcomes), outcomes // 10):
        np.add.at(scores, (tried[part], sources[part]), rows[part])
        if found := worse({"old": scores[0], "new": scores[1]}, 2):
            return found[0]
    return None


def guard(data: Path) -> None:
    rng, figures = np.random.default_rng(0), []
    for old, share in [(0.55, 0.5), (0.8, 0.5), (0.95, 0.5), (0.55, 0.1), (0.8, 0.1), (0.95, 0.1)]:
        caught = fmean(stops(rng, old, old - 0.1, share, 2000) == "new" for _ in range(500))
        false = fmean(stops(rng, old, old, share, 5000) is not None for _ in range(300))
        figures.append([old, share, caught, round(false, 3)])
    results.save("production", "guard", figures)


def flipped(data: Path) -> None:
    figures = {}
    for task in ("trec", "banking77"):
        rng, rows = random.Random(0), list(read_examples(data / task / "pool.jsonl"))
        labels, wrong = sorted({row.output for row in rows}), rng.sample(rows, len(rows) // 20)
        for row in wrong:
            row.output = rng.choice([label for label in labels if label != row.output])
        top = {finding.example.id for finding in audit(Selector.from_examples(rows))}
        figures[task] = [
            round(fmean(row.id in top for row in wrong), 3),
            round(len(top & {row.id for row in wrong}) / len(top), 3),
        ]
    results.save("production", "flipped", figures)


def tables() -> str:
    saved = results.load("production")
    header = ["old version's score", "new one's share", "stopped, if worse", "stopped, if equal"]
    guarded = [[old, share, f"{a:.0%}", f"{b:.1%}"] for old, share, a, b in saved["guard"]]
    audited = [[task, *(f"{x:.0%}" for x in own)] for task, own in saved["flipped"].items()]
    titles = ["pool", "changed labels that it finds", "their share of its findings"]
    return markdown("The guard", [header, *guarded]) + markdown("The audit", [titles, *audited])


def main() -> None:
    parts = {part.__name__: part for part in (guard, flipped)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    arguments = parser.parse_args()
    for name in arguments.only if arguments.data else ():
        parts[name](arguments.data)
    print(tables())


if __name__ == "__main__":
    main()
