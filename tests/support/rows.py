"""Small made-up pools."""

import json
import random
from pathlib import Path

from pydantic import BaseModel

from shotpick import Example

TOPICS = {
    "fruit": "apple pear plum grape lemon cherry peach melon",
    "animal": "dog cat horse sheep goat tiger mouse rabbit",
    "tool": "hammer saw drill knife ladder brush wrench shovel",
    "city": "paris rome berlin madrid oslo vienna dublin lima",
}
FILLER = "red blue green small large old new cheap quiet loud early late round flat soft hard"


def topic_rows(count, seed=0, styles=()):
    """Rows whose label follows from two of their words. `styles` adds one word at random."""
    rng = random.Random(seed)
    rows = {}
    while len(rows) < count:
        label = rng.choice(list(TOPICS))
        words = rng.sample(TOPICS[label].split(), 2) + rng.sample(FILLER.split(), 2)
        text = " ".join([*words, *([rng.choice(styles)] if styles else [])])
        rows[text] = Example(id=f"s{seed}-{len(rows):04}", input=text, output=label)
    return [
        Example(id=f"s{seed}-{i:04}", input=e.input, output=e.output)
        for i, e in enumerate(rows.values())
    ]


def write_rows(path, rows):
    rows = [row.model_dump() if isinstance(row, Example) else row for row in rows]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def holds(found, expected, within=2e-3):
    """Tell whether two values are equal, but for rounding and for fields that were added since."""
    found, expected = (v.model_dump() if isinstance(v, BaseModel) else v for v in (found, expected))
    if isinstance(expected, dict):
        return all(name in found and holds(found[name], v, within) for name, v in expected.items())
    if isinstance(expected, list):
        pairs = zip(found, expected, strict=True)
        return len(found) == len(expected) and all(holds(*pair, within) for pair in pairs)
    return abs(found - expected) <= within if isinstance(expected, float) else found == expected


def alike(one, other):
    """Tell whether two answers have the same fields and values, but for a score's last digit.

    That digit depends on the size of the batch.
    """
    return holds(one, other, 1.5e-4) and holds(other, one, 1.5e-4)


def ids(selection):
    return [demonstration.id for demonstration in selection.demonstrations]


CASES = Path(__file__).parents[1] / "cases"
