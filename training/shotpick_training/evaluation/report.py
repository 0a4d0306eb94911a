"""The report that `evaluate` returns."""

import html

from shotpick_training.evaluation.page import render
from shotpick_training.evaluation.results import Results


class Report(Results):
    """An evaluation's results, which display themselves in a notebook."""

    def _repr_html_(self) -> str:
        """Show the report's page in a frame, which keeps its styles to itself."""
        style = "width:100%;height:44rem;border:0;background:#fff"
        return f'<iframe sandbox srcdoc="{html.escape(render(self))}" style="{style}"></iframe>'
