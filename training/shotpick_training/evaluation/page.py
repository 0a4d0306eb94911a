"""`report.html`: one file, with no script and nothing fetched."""

from pathlib import Path

import jinja2

from shotpick.values import as_text
from shotpick_training.evaluation import sentences
from shotpick_training.evaluation.results import Results
from shotpick_training.evaluation.shown import METRIC, TOOLS_METRIC

_MEANINGS = {
    METRIC: "the share of rows for which an example shows the right answer, or for text one of the "
    "same shape. No LLM answered, so this is a proxy",
    TOOLS_METRIC: "the overlap (F1) of the tools in the examples with those that the conversation "
    "really called. A tool that is shown in vain lowers it. No LLM answered, so this is a proxy",
    "accuracy": "the share of rows that the LLM answered right",
    "exact_match": "the share of answers that equal the right one",
    "token_f1": "the mean overlap (F1) of an answer's words with the right answer's",
    "json": "the share of answers whose JSON equals the right one, in any order of keys",
    "json_f1": "the mean overlap (F1) of an answer's JSON values with the right answer's",
    "set": "the share of answers with exactly the right labels, in any order",
    "tool_call": "the share of answers that make the right calls with the right arguments",
    "sql": "the share of queries that return the same rows as the right query",
    "final_number": "the share of answers whose last number is right",
    "mae": "the mean distance from the right number. Lower is better",
}


def write_report(report: Results, folder: Path) -> None:
    """Write `report.json` and `report.html`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.json").write_text(report.model_dump_json(indent=1) + "\n", encoding="utf-8")
    (folder / "report.html").write_text(render(report), encoding="utf-8")


def render(report: Results) -> str:
    from shotpick_training.evaluation.charts import charts  # Matplotlib takes a second to load.

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["text"] = as_text
    page = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    return page.render(
        report=report,
        verdict=sentences.verdict(report),
        findings=[*sentences.savings(report), *report.notes],
        meaning=_MEANINGS.get(report.metric, "the mean of what your own metric gave each answer"),
        charts=charts(report),
    )
