"""Writes benchmarks' figures as Markdown tables."""

from collections.abc import Iterable, Sequence

from shotpick_training.evaluation.intervals import paired
from shotpick_training.scoring.paired import paired_test


def markdown(title: str, rows: Iterable[Sequence[object]]) -> str:
    """Write a table under a heading, by which publish.py finds it."""
    header, *body = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    rule = "|---" * (header.count("|") - 1) + "|"
    return "\n".join([f"## {title}", "", header, rule, *body, "", ""])


def right(*runs: dict) -> list[int]:
    """List the marks of saved runs, one after another."""
    return [int(mark) for run in runs for mark in run["right"]]


def gap(ours: list[float], theirs: list[float], scale: int = 100) -> str:
    """Write a paired difference with its 95% interval. A star marks a significant one."""
    if ours is theirs:
        return ""
    difference, (low, high) = paired(ours, theirs)
    shown = [f"{scale * x:+.{1 if scale == 100 else 3}f}" for x in (difference, low, high)]
    return "{} ({}, {})".format(*shown) + "\\*" * paired_test(ours, theirs).significant
