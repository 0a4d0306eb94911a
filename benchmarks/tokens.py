"""How often the warm start shows the answer, and in how many tokens.

No LLM is called. `--rows validation` prints the figures for those rows, and saves nothing.
Without --data, it prints the tables from the saved results.
"""

import argparse
import random
import re
import time
from pathlib import Path
from statistics import fmean

import results
from shotpick import Example, Request, Selector, read_examples
from shotpick_training import TrainSettings, train
from shotpick_training.evaluation.shown import likeness
from tables import markdown

TASKS = ("banking77", "clinc150", "trec", "spider", "geosql", "smcalflow", "snips")
TASKS += ("finer", "ehrsql")
ADDED = "banking77, ten new labels"
OUT_OF_SCOPE = "out_of_scope"
FOUR = {"min_shots": 4, "max_shots": 4}
KEYWORDS = re.compile(
    r"\b(select|from|where|group by|order by|having|limit|join|union|intersect|except"
    r"|count|max|min|avg|sum|not|in|like|between)\b"
)


def in_scope(data: Path, task: str, part: str) -> list[Example]:
    return [e for e in read_examples(data / task / f"{part}.jsonl") if e.output != OUT_OF_SCOPE]


def warm_start(
    data: Path, out: Path, task: str, name: str = "", keep=lambda row: True, **options
) -> Selector:
    """Train with the default recipe and no LLM, once."""
    if not (bundle := out / (name or task)).exists():
        pool, unseen = ([*filter(keep, in_scope(data, task, p))] for p in ("pool", "validation"))
        began = time.process_time()
        train(pool, bundle, llm=None, validation=unseen, settings=TrainSettings(**options))
        Path(f"{bundle}.seconds").write_text(str(round(time.process_time() - began)))
    return Selector.load(bundle)


def shown(selector: Selector, rows: list[Example], alike, **options) -> dict[str, float]:
    found = selector.run([Request.about(row, **options) for row in rows])
    hits = [alike(row) in map(alike, s.picked()) for row, s in zip(rows, found, strict=True)]
    return {
        "shown": round(fmean(hits), 3),
        "shots": round(fmean(len(s.demonstrations) for s in found), 2),
        "tokens": round(fmean(s.demo_tokens for s in found)),
    }


def compared(selector: Selector, rows: list[Example], alike) -> dict:
    pooled = {*map(alike, selector.pool)}
    return {
        "rows": len(rows),
        "layers": selector.manifest.encoder.layers or 6,
        "in the pool": round(fmean(alike(row) in pooled for row in rows), 3),
        "knn": shown(selector.as_knn, rows, alike, **FOUR),
        "four": shown(selector, rows, alike, **FOUR),
        "policy": shown(selector, rows, alike),
    }


def alike_in(task: str, selector: Selector):
    if task == "spider":
        return lambda example: (*KEYWORDS.findall(example.output.lower()),)
    return likeness(
        selector.manifest.template, [*selector.pool], selector.manifest.training["task"]
    )


def added_labels(data: Path, out: Path, part: str) -> dict[str, dict]:
    """Train without ten labels, and then add ten examples of each."""
    pool = in_scope(data, "banking77", "pool")
    new = random.Random(0).sample(sorted({example.output for example in pool}), 10)
    selector = warm_start(data, out, "banking77", "67-labels", lambda row: row.output not in new)
    own = [[example for example in pool if example.output == label] for label in new]
    added = [example for examples in own for example in examples[:10]]
    selector, alike = selector.edited(add=added), alike_in("banking77", selector)
    found = selector.select_many([example.input for example in added])
    picked = fmean(e.id == s.demonstrations[-1].id for e, s in zip(added, found, strict=True))
    rows = [row for row in in_scope(data, "banking77", part) if row.output in new]
    unused = [example for examples in own for example in examples[10:]]
    return {
        ADDED: compared(selector, rows, alike) | {"picked for its own text": picked},
        f"{ADDED}, their unused pool rows": compared(selector, unused, alike),
    }


def tables(saved: dict | None = None) -> str:
    rows = [
        [
            "task",
            "rows",
            "layers",
            "in the pool",
            "kNN, 4 shots",
            "Shotpick, 4 shots",
            "Shotpick",
            "its shots",
            "tokens, of kNN's",
        ]
    ]
    for name, found in (saved or results.load("tokens")).items():
        hits = [f"{found[way]['shown']:.3f}" for way in ("knn", "four", "policy")]
        share = found["policy"]["tokens"] / found["knn"]["tokens"]
        rows.append(
            [
                name,
                found["rows"],
                found["layers"],
                f"{found['in the pool']:.3f}",
                *hits,
                f"{found['policy']['shots']:.1f}",
                f"{share:.0%}",
            ]
        )
    return markdown("The answer is shown", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/tokens"))
    parser.add_argument("--only", nargs="*", choices=[*TASKS, "added"], default=[*TASKS, "added"])
    parser.add_argument("--rows", choices=["test", "validation"], default="test")
    arguments, found = parser.parse_args(), {}
    data, out, part = arguments.data, arguments.out, arguments.rows
    for task in arguments.only if data else ():
        if task == "added":
            found |= added_labels(data, out, part)
        else:
            selector = warm_start(data, out, task)
            found[task] = compared(selector, in_scope(data, task, part), alike_in(task, selector))
        for name, figures in found.items() if part == "test" else ():
            results.save("tokens", name, figures)
    print(tables(None if part == "test" else found))


if __name__ == "__main__":
    main()
