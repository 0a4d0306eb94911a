"""`report.html`: one file, with no script and nothing fetched."""

from pathlib import Path

import jinja2

from shotpick.values import as_text
from shotpick_training.evaluation.results import Results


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
    return page.render(report=report, charts=charts(report))
