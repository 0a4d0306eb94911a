"""The quality benchmark's reports as Markdown tables and one plot."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from shotpick_training.evaluation import Report
from shotpick_training.evaluation.intervals import paired
from shotpick_training.evaluation.results import MethodReport

TASKS = ("trec", "sst5", "banking77", "epistemic_reasoning", "geoquery")


def load(out: Path, task: str, name: str) -> Report:
    return Report.model_validate_json((out / task / f"report-{name}/report.json").read_bytes())


def markdown(title: str, rows: Iterable[Sequence[object]]) -> str:
    header, *body = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    rule = "|---" * (header.count("|") - 1) + "|"
    return "\n".join([f"## {title}", "", header, rule, *body, ""])


def points(a: MethodReport, b: MethodReport) -> str:
    difference, (low, high) = paired(a.scores, b.scores)
    return f"{100 * difference:+.1f} ({100 * low:+.1f}, {100 * high:+.1f})"


def share(a: MethodReport, b: MethodReport) -> float:
    return a.mean_prompt_tokens / b.mean_prompt_tokens


def headline(out: Path) -> str:
    header = ["task", "rows", "kNN", "kNN, tuned encoder", "policy", "points over kNN"]
    rows: list[list[object]] = [[*header, "shots", "tokens", "calls", "majority, no LLM"]]
    pairs = []
    for task in TASKS:
        report = load(out, task, "feedback")
        policy, knn = report.methods["policy"], report.methods["knn"]
        pairs.append((policy, knn))
        tuned = report.methods.get("knn-tuned")
        scores = [f"{m.score:.3f}" if m else "not kept" for m in (knn, tuned, policy)]
        cost = [f"{policy.mean_shots:.1f}", f"{share(policy, knn):.0%}", policy.llm_calls]
        majority = f"{report.methods['policy-majority'].score:.3f}"
        rows.append([task, report.rows, *scores, points(policy, knn), *cost, majority])
    policy_mean, knn_mean = (fmean(pair[i].score for pair in pairs) for i in (0, 1))
    means = [f"{knn_mean:.3f}", "", f"{policy_mean:.3f}", f"{100 * (policy_mean - knn_mean):+.1f}"]
    rows.append(["mean", "", *means, "", f"{fmean(share(*pair) for pair in pairs):.0%}", "", ""])
    return markdown("Against kNN", rows)


def feedback(out: Path) -> str:
    rows: list[list[object]] = [["task", "`--llm none`", "feedback", "points", "tokens"]]
    for task in TASKS:
        none, learned = (load(out, task, name).methods["policy"] for name in ("none", "feedback"))
        scores = [f"{none.score:.3f}", f"{learned.score:.3f}"]
        rows.append([task, *scores, points(learned, none), f"{share(learned, none):.0%}"])
    return markdown("What feedback adds", rows)


def against(title: str, base: MethodReport, methods: dict[str, MethodReport]) -> str:
    rows: list[list[object]] = [["", "accuracy", "points", "shots", "tokens", "calls"]]
    for name, m in methods.items():
        cost = [f"{m.mean_shots:.1f}", f"{m.mean_prompt_tokens:.0f}", m.llm_calls]
        rows.append([name, f"{m.score:.3f}", "" if m is base else points(m, base), *cost])
    return markdown(title, rows)


def tables(out: Path) -> str:
    trec = load(out, "trec", "feedback").methods
    controls = {name: method for name, method in trec.items() if name.startswith("policy")}
    parts = [headline(out), feedback(out), against("Controls", trec["policy"], controls)]
    for title, name in [("Larger LLM", "larger"), ("Equal budget", "equal")]:
        methods = load(out, "trec", name).methods
        parts.append(against(title, methods["knn"], methods))
    fresh, inherited = (load(out, "sst2", name).methods for name in ("none", "inherited"))
    transfer = {
        "knn": fresh["knn"],
        "from scratch": fresh["policy"],
        "from sst5": inherited["policy"],
    }
    return "\n".join([*parts, against("Transfer", fresh["knn"], transfer)])


def plot(out: Path, path: Path) -> None:
    figure = Figure(figsize=(8.5, 3.2), layout="constrained")
    score, tokens = figure.subplots(1, 2, sharey=True)
    styles = [("knn", "4 nearest neighbours", "#94a3b8"), ("policy", "Shotpick", "#c2410c")]
    for offset, (name, label, colour) in zip((-0.19, 0.19), styles, strict=True):
        methods = [load(out, task, "feedback").methods[name] for task in TASKS]
        places = [i + offset for i in range(len(TASKS))]
        errors = [[abs(m.ci95[side] - m.score) for m in methods] for side in (0, 1)]
        score.barh(places, [m.score for m in methods], 0.36, xerr=errors, color=colour, label=label)
        tokens.barh(places, [m.mean_prompt_tokens for m in methods], 0.36, color=colour)
    score.set_yticks(range(len(TASKS)), TASKS)
    score.invert_yaxis()
    score.set_xlabel("test score, with its 95% interval")
    tokens.set_xlabel("prompt tokens")
    for axes in (score, tokens):
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
