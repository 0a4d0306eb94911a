"""The report that `evaluate` returns."""

import html

from shotpick_training.evaluation import sentences
from shotpick_training.evaluation.page import render
from shotpick_training.evaluation.results import Results


class Report(Results):
    """An evaluation's results, which display themselves in a notebook."""

    def verdict(self) -> str:
        """Compare the policy with its rival, in a sentence that rests on an exact paired test."""
        return sentences.verdict(self)

    def savings(self) -> list[str]:
        """Say what the examples are worth, and what shorter prompts and predictions would save."""
        return sentences.savings(self)

    def _repr_html_(self) -> str:
        """Show the report's page in a frame, which keeps its styles to itself."""
        style = "width:100%;height:44rem;border:0;background:#fff"
        return f'<iframe sandbox srcdoc="{html.escape(render(self))}" style="{style}"></iframe>'
