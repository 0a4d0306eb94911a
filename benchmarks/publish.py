"""Copies the tables of the saved results into docs/results. It measures nothing.

A page marks each table with a comment that names the benchmark and the table's title.
"""

import importlib
import re
from functools import cache
from pathlib import Path

PAGES = Path(__file__).parents[1] / "docs/results"
_MARK = re.compile(r"(?m)^<!-- (\w+): (.+) -->\n(?:\|.*\n)*")


@cache
def tables_of(benchmark: str) -> dict[str, str]:
    text = importlib.import_module(benchmark).tables()
    return dict(re.findall(r"(?m)^## (.+)\n\n((?:\|.*\n)+)", text))


def filled(page: str) -> str:
    return _MARK.sub(lambda m: f"<!-- {m[1]}: {m[2]} -->\n{tables_of(m[1])[m[2]]}", page)


if __name__ == "__main__":
    for path in PAGES.glob("*.md"):
        path.write_text(filled(path.read_text()))
