"""Certifies a learned bundle's predictions on the calls that were held back."""

from collections.abc import Sequence

import numpy as np

from shotpick.pool.segment import CONTENT
from shotpick.schema.examples import Example
from shotpick.schema.request import Request
from shotpick.schema.selection import Selection
from shotpick.selector import Selector
from shotpick.traffic.answers import same_label
from shotpick.traffic.bounds import certified_threshold
from shotpick.traffic.kinds import Certificate
from shotpick.values import PLACEHOLDER, as_text

HELD_BACK = "held_back.jsonl"
"""The file in a learned bundle that has those calls, as examples."""
SCORED_WRONG = "scored_wrong"
"""The metadata key of a held-back call whose answer was wrong. No prediction agrees with it."""
_BATCH = 64


def sureness(selection: Selection) -> float:
    """Give a prediction's confidence, or 0 if it may never stand in for the LLM's answer."""
    found = selection.prediction
    if not found or found.out_of_scope or selection.truncated:
        return 0.0
    return 0.0 if PLACEHOLDER.search(as_text(found.output)) else found.confidence


def pool_fingerprint(selector: Selector) -> int:
    """Hash what a selector's examples say, in whatever order they lie."""
    pool = selector.pool
    return int(pool.facts[CONTENT, pool.alive].sum(dtype=np.int64))


def certify(
    selector: Selector, held: Sequence[Example], agreement: float, *, edited: bool = False
) -> Certificate:
    """Find the threshold for this selector.

    An `edited` pool may have been given some of the held-back calls, so none sees its own query.
    """
    requests = [Request(query=call.input, max_shots=0, exclude_query=edited) for call in held]
    starts = range(0, len(requests), _BATCH)
    found = [one for start in starts for one in selector.run(requests[start : start + _BATCH])]
    confidences = [*map(sureness, found)]
    agrees = [
        bool(one.prediction and same_label(one.prediction.output, call.output))
        and SCORED_WRONG not in call.metadata
        for one, call in zip(found, held, strict=True)
    ]
    threshold = certified_threshold(confidences, agrees, agreement)
    skipped = [a for a, c in zip(agrees, confidences, strict=True) if threshold and c >= threshold]
    counts = {"calls": len(held), "skipped": len(skipped), "agreed": sum(skipped)}
    return Certificate(threshold=threshold, pool=pool_fingerprint(selector), **counts)


def held_back(selector: Selector) -> list[Example]:
    """Read the calls that a learned bundle holds back."""
    assert selector.bundle
    return [*map(Example.model_validate_json, selector.bundle.read(HELD_BACK).splitlines())]


def current_certificate(selector: Selector) -> Certificate | None:
    """Return the stored certificate if it is for this very pool, and else make a new one."""
    learned = selector.manifest.learned
    if not (learned and (stored := learned.certificate)):
        return None
    unchanged = stored.pool == pool_fingerprint(selector)
    if unchanged and selector.device == "cpu":  # A GPU runs another graph of the encoder.
        return stored
    return certify(selector, held_back(selector), learned.agreement, edited=not unchanged)
