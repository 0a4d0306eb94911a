"""What is gained and lost if confident predictions answer in the LLM's place."""

from collections.abc import Sequence

import numpy as np

from shotpick import Example, Selector
from shotpick.bundle.calibrating import predictable
from shotpick.runtime.arrays import Floats, Mask
from shotpick.traffic.bounds import certified_threshold
from shotpick.values import as_text
from shotpick_training.evaluation.results import RIGHT_SHARE, Cascade, Threshold
from shotpick_training.scoring.requests import request_for, row_options
from shotpick_training.scoring.scorer import TrialResult

_THRESHOLDS = (1.0, 0.995, 0.99, 0.98, 0.97, *(n / 20 for n in range(19, -1, -1)))
_BINS = 10


def measure_cascade(
    selector: Selector, test: Sequence[Example], answered: Sequence[TrialResult] | None
) -> Cascade | None:
    """Try each threshold. `answered` are the LLM's results with the policy, if there is an LLM."""
    calibration = selector.manifest.calibration
    # A tool's name cannot stand in for the LLM, which has to write the arguments too.
    if not calibration or calibration.kind == "tools":
        return None
    confidences, rights = [], []
    for row in test:
        (found,) = selector.run([request_for(row, selector.model.template, **row_options(row))])
        guess, wanted = found.prediction, as_text(predictable(row, calibration.kind))
        confidences.append(guess.confidence if guess else 0.0)
        rights.append(bool(guess and as_text(guess.output) == wanted))
    confidence, right = np.array(confidences), np.array(rights)

    def at(threshold: float) -> Threshold:
        sure = confidence >= threshold
        point = Threshold(
            confidence=threshold,
            skipped=float(sure.mean()),
            right=float(right[sure].mean()) if sure.any() else None,
        )
        if answered:
            point.score = float(np.where(sure, right, [one.score for one in answered]).mean())
            point.tokens_saved = float((sure * [one.prompt_tokens for one in answered]).mean())
        return point

    certified = certified_threshold(confidences, rights, RIGHT_SHARE)
    return Cascade(
        thresholds=[*map(at, _THRESHOLDS)],
        calibration_error=calibration_error(confidence, right),
        certified=at(certified) if certified else None,
    )


def calibration_error(confidence: Floats, right: Mask) -> float:
    """Return the expected gap between confidence and accuracy, over ten bins of equal width."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))
