"""What kind of task a pool poses, as far as its outputs show."""

import statistics
from collections import Counter
from collections.abc import Sequence

from shotpick.limits import MAX_LABELS
from shotpick.runtime.arrays import Ints
from shotpick.schema.examples import Example
from shotpick.values import as_number, as_text


def infer_kind(examples: Sequence[Example], everyone: Ints | None = None) -> str:
    """Infer the kind of task: `choice`, `label`, `number` or `text`.

    If the examples are a sample, `everyone` has a fingerprint of each output in the whole pool.
    """
    outputs = [as_text(example.output) for example in examples]
    if all(example.choices for example in examples):
        return "choice"
    counts = Counter[object](outputs if everyone is None else everyone.tolist())
    # The share of outputs seen once estimates how often a new query needs an unseen one.
    closed = sum(count == 1 for count in counts.values()) <= 0.1 * counts.total()
    numbers = [as_number(example.output) for example in examples]
    if None not in numbers:
        codes = closed and len(counts) <= 20 and all(n and n.is_integer() for n in numbers if n)
        return "label" if codes else "number"
    structured = any(isinstance(example.output, dict | list) for example in examples)
    short = statistics.median(map(len, {*outputs})) <= 60
    return "label" if closed and short and not structured and len(counts) <= MAX_LABELS else "text"
