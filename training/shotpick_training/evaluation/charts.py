"""The report's charts, as SVG."""

import io
from collections.abc import Callable

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shotpick_training.evaluation.results import Cascade, MethodReport, Results, Threshold, Trade

_COLOURS = {"policy": "#c2410c", "knn": "#1d4ed8"}
_OTHERS = "#6b7280"
_LABEL_GAP = 0.042  # Of the axis's height.
_POINT_GAP = 0.07  # Between two points that are labelled.


def charts(report: Results) -> dict[str, str]:
    """Draw the charts, as SVG by title."""
    drawn = {}
    if report.trade:
        drawn["Score against tokens, at 1 to 16 shots"] = _trade(report, report.trade)
    if report.cascade:
        drawn["Skipping the LLM when sure"] = _cascade(report, report.cascade)
    if any(method.llm_calls for method in report.methods.values()):
        drawn["Score against LLM calls"] = _scatter(
            report, "LLM calls spent on configuration", lambda method: method.llm_calls
        )
    drawn["Score against prompt tokens"] = _scatter(
        report, "mean prompt tokens", lambda method: method.mean_prompt_tokens
    )
    return drawn | {"Spread of lengths": _lengths(report)}


def _scatter(report: Results, label: str, cost: Callable[[MethodReport], float]) -> str:
    figure, axes = _figure(max(4.0, 0.27 * len(report.methods)))
    for name, method in report.methods.items():
        colour, x = _COLOURS.get(name, _OTHERS), cost(method)
        axes.vlines(x, *method.ci95, color=colour, alpha=0.3)
        axes.plot(x, method.score, "o", color=colour, zorder=4 if name in _COLOURS else 3)
    direction = "lower" if report.lower_is_better else "higher"
    axes.set_xlabel(label)
    axes.set_ylabel(f"{report.metric} ({direction} is better)", parse_math=False)
    # Many methods share a cost and a score, so names stand in a column, in order of score.
    low, high = axes.get_ylim()
    ranked = sorted(report.methods.items(), key=lambda item: item[1].score)
    place = -1.0
    for rank, (name, method) in enumerate(ranked):
        ceiling = 1 - _LABEL_GAP * (len(ranked) - 1 - rank)
        place = min(max(place + _LABEL_GAP, (method.score - low) / (high - low)), ceiling)
        colour = _COLOURS.get(name, _OTHERS)
        axes.annotate(
            name,
            (cost(method), method.score),
            (1.04, place),
            textcoords="axes fraction",
            va="center",
            color=colour,
            fontsize=9,
            arrowprops={"arrowstyle": "-", "color": colour, "alpha": 0.25, "relpos": (0, 0.5)},
        )
    return _svg(figure)


def _trade(report: Results, trade: Trade) -> str:
    figure, axes = _figure(4.0)
    for name, points in (("policy", trade.policy), ("knn", trade.knn)):
        places = [(one.mean_prompt_tokens, one.score) for one in points]
        axes.plot(*zip(*places, strict=True), "o-", color=_COLOURS[name], label=name)
        # A policy that stops by itself hardly moves as more shots are allowed.
        for i, (one, place) in enumerate(zip(points, places, strict=True)):
            if not i or place[0] > 1.15 * places[i - 1][0]:
                axes.annotate(
                    str(one.max_shots),
                    place,
                    (4, -11),
                    textcoords="offset points",
                    color=_COLOURS[name],
                    fontsize=9,
                )
    axes.set_xlabel("mean prompt tokens; each point has its most shots beside it")
    axes.set_ylabel(report.metric, parse_math=False)
    axes.set_xlim(left=0)
    axes.legend(frameon=False)
    return _svg(figure)


def _cascade(report: Results, cascade: Cascade) -> str:
    figure, axes = _figure(4.0)
    colour, alone = _COLOURS["policy"], cascade.thresholds[0].score

    def place(one: Threshold) -> tuple[float, float]:
        return one.skipped, (one.right if alone is None else one.score) or 0

    points = [one for one in cascade.thresholds if one.right is not None or alone is not None]
    axes.plot(*zip(*map(place, points), strict=True), ".-", color=colour)
    named = -1.0
    for one in points:
        if one.skipped - named > _POINT_GAP:
            named, text = one.skipped, f"{one.confidence:g}"
            axes.annotate(text, place(one), (2, 5), textcoords="offset points", fontsize=9)
    if alone is not None:
        axes.axhline(alone, color=_OTHERS, linestyle="--", label="the LLM alone")
    if point := cascade.certified:
        label = f"certified from a confidence of {point.confidence:g}"
        axes.plot(*place(point), "o", color=colour, markersize=9, label=label)
    if point or alone is not None:
        axes.legend(frameon=False)
    axes.set_xlabel("share of queries that the prediction answers; points show their confidence")
    axes.set_xlim(0, 1.06)
    axes.set_ylabel("share that is right" if alone is None else report.metric, parse_math=False)
    return _svg(figure)


def _lengths(report: Results) -> str:
    figure, axes = _figure(2.6)
    name = "policy" if "policy" in report.methods else "knn"
    shots = report.methods[name].shots
    axes.bar_label(axes.bar(list(shots), list(shots.values()), color=_COLOURS[name]))
    axes.set_xticks(range(0, report.max_shots + 1, 1 + report.max_shots // 17))
    axes.set(
        xlabel=f"examples shown by {name}", ylabel="queries", xlim=(-0.6, report.max_shots + 0.6)
    )
    return _svg(figure)


def _figure(height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.4, height))
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _svg(figure: Figure) -> str:
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(
            buffer,
            format="svg",
            bbox_inches="tight",
            metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]),
        )
    return "<svg" + buffer.getvalue().partition("<svg")[2]
