"""Reads the docs' pages."""

import re
from pathlib import Path

REPO = Path(__file__).parents[2]


def blocks(page, languages):
    """List a page's code blocks in some languages, each as its language and its text."""
    found = re.findall(rf"```({languages})\n(.*?)```", (REPO / page).read_text(), re.S)
    assert found
    return found
