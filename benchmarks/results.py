"""Benchmarks keep their figures in small committed files, from which the docs' tables are made."""

import json
from pathlib import Path

FOLDER = Path(__file__).with_name("results")


def load(name: str) -> dict:
    path = FOLDER / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(name: str, part: str, figures: object) -> None:
    """Replace one part of a benchmark's results."""
    FOLDER.mkdir(exist_ok=True)
    parts = load(name) | {part: figures}
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(parts.items())]
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
