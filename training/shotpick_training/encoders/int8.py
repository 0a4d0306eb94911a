"""An encoder's second graph, with 8-bit weights, which CPUs run in its place."""

from dataclasses import replace

import numpy as np

from shotpick.encoders import EncoderFiles, open_encoder
from shotpick.progress import Progress
from shotpick_training.data.rows import TrainingRows
from shotpick_training.encoders.quantising import quantised
from shotpick_training.errors import TrainingError
from shotpick_training.settings import TrainSettings

_SMALLEST_GRAPH = 8 << 20  # Bytes. A smaller one is quick as it is.
_CHECKED_ROWS = 256
_NEAR, _MUST_HOLD = 3, 0.97


def with_int8(
    files: EncoderFiles, rows: TrainingRows, settings: TrainSettings, progress: Progress
) -> EncoderFiles:
    """Add an int8 graph, if `--precision` asks for it, or allows it and the picks hold."""
    forced = settings.precision == "int8"
    if files.spec.kind != "transformer" or files.data:
        if forced:
            raise TrainingError("--precision int8 is for a text transformer of under 2 GB")
        return files
    suits = len(files.weights) >= _SMALLEST_GRAPH
    if not (forced or (settings.precision == "auto" and suits)):
        return files
    quick = replace(files, int8=quantised(files))
    held = _picks_that_hold(files, quick, rows)
    kept = forced or held >= _MUST_HOLD
    progress.note(
        f"Int8: {held:.1%} of a sample's picks hold" + ("" if kept else "; keeping float32")
    )
    return quick if kept else files


def _picks_that_hold(exact: EncoderFiles, quick: EncoderFiles, rows: TrainingRows) -> float:
    """Return how often a row's nearest is one of float32's nearest, or has the same output."""
    inputs, outputs = (np.array(texts[:_CHECKED_ROWS], object) for texts in rows.texts)
    ranked = []
    for files in (exact, quick):
        vectors = open_encoder(files).encode(inputs.tolist())
        ranked.append(np.argsort(3 * np.eye(len(vectors)) - vectors @ vectors.T)[:, :_NEAR])
    usual, picked = ranked[0], ranked[1][:, 0]
    return float(
        ((usual == picked[:, None]).any(1) | (outputs[usual[:, 0]] == outputs[picked])).mean()
    )
