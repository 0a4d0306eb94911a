"""How often validation exports a candidate that is clearly worse than the best one.

For each task, six seeds share one encoder and warm start. Each seed spends its own calls on
feedback and validation, and then every candidate is scored on test rows. Without --data, it prints
the table from the saved results.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch

import results
from commands import CALLS, SEEN, SMALL
from shotpick import Template, read_examples
from shotpick.progress import SILENT
from shotpick.prompts.tokens import TokenCounter
from shotpick_training import TrainSettings, open_llm
from shotpick_training.data.experience import Experience
from shotpick_training.data.rows import TrainingRows
from shotpick_training.data.split import split_rows
from shotpick_training.encoders.preparing import starting_point
from shotpick_training.feedback.validated import learn_and_validate, trials_of
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter
from shotpick_training.methods.aim.learning import Aiming, shortlisted
from shotpick_training.methods.aim.preparing import prepare
from shotpick_training.methods.base import Run
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task
from tables import gap, markdown, right

TASKS, SEEDS, ROWS, CLEARLY = ("trec", "banking77"), 6, 200, 0.03


def measure(data: Path, name: str) -> None:
    pool, unseen, test = (
        read_examples(data / name / f"{part}.jsonl") for part in ("pool", "validation", "test")
    )
    settings = TrainSettings(budget=CALLS, max_shots=4, resume=True)
    split, llm, task = split_rows(pool, unseen, settings), open_llm(SMALL), infer_task(pool)
    split = replace(split, validation=[*split.validation, *test[SEEN[name] :][:ROWS]])
    template, counter = Template().fitted(pool[0]), TokenCounter(llm.tokenizer)
    rows = TrainingRows(split, task.kind, template, counter, torch.device("cpu"))
    validation, tested = rows.validation[:-ROWS], rows.validation[-ROWS:]
    run = Run(rows, len(pool), task.kind, None, settings, "cpu", SILENT, Experience())
    torch.manual_seed(0)
    prepared = prepare(run, starting_point(settings, rows, SILENT, None))
    listed, cache = shortlisted(prepared, run), ReplyCache(settings.cache_dir)
    for seed in range(SEEDS):
        if f"{name} {seed}" in results.load("validation"):
            continue
        torch.manual_seed(seed)
        own, meter = replace(settings, seed=seed), Meter(llm, cache, task.metric.name)
        rows.validation = validation[torch.randperm(len(validation))]
        method, scorer = (
            Aiming(listed, {}, own, SILENT),
            Scorer(task, template, meter.within(CALLS)),
        )
        fitted = learn_and_validate(method, prepared.vectors, scorer, own, SILENT)
        found = {"winner": fitted.findings.winner}
        for candidate, trials in trials_of(fitted.candidates, tested).items():
            scores = Scorer(task, template, meter)(trials)
            found[candidate] = {
                "right": "".join(str(round(one.score)) for one in scores),
                "shots": round(fmean(len(shown) for _, shown in trials), 2),
            }
        results.save("validation", f"{name} {seed}", found)


def tables() -> str:
    saved = results.load("validation")
    rows = [["task", "kNN", "warm start", "exported", "points over kNN, seed 0", "shots", "misses"]]
    for name in TASKS:
        if not (runs := [found for run, found in saved.items() if run.startswith(name)]):
            continue
        scores = [{n: fmean(right(c)) for n, c in run.items() if n != "winner"} for run in runs]
        chosen = [own[run["winner"]] for own, run in zip(scores, runs, strict=True)]
        missed = sum(
            max(own.values()) - c > CLEARLY + 1e-9 for own, c in zip(scores, chosen, strict=True)
        )
        rows.append(
            [
                name,
                *(f"{fmean(own[one] for own in scores):.3f}" for one in ("knn", "warm start")),
                f"{fmean(chosen):.3f} ({min(chosen):.3f} to {max(chosen):.3f})",
                gap(right(runs[0][runs[0]["winner"]]), right(runs[0]["knn"])),
                f"{fmean(run[run['winner']]['shots'] for run in runs):.1f}",
                f"{missed} of {len(runs)}",
            ]
        )
    return markdown("Labels", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--only", nargs="*", choices=TASKS, default=TASKS)
    arguments = parser.parse_args()
    for name in arguments.only if arguments.data else ():
        measure(arguments.data, name)
    print(tables())


if __name__ == "__main__":
    main()
