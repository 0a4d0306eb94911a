"""The default method: it aims or composes, by the kind of output, and follows the shared recipe."""

import safetensors.torch
import torch

from shotpick.bundle import Bundle, Model
from shotpick.encoders.distil import fast_source
from shotpick_training.encoders.preparing import embedded_inputs, starting_point
from shotpick_training.errors import TrainingError
from shotpick_training.feedback.validated import Fitted, learn_and_validate
from shotpick_training.methods.aim.learning import Aiming, shortlisted
from shotpick_training.methods.aim.preparing import prepare
from shotpick_training.methods.base import Run, TrainingMethod
from shotpick_training.methods.compose.learning import Composing
from shotpick_training.methods.compose.policy import ComposingPolicy
from shotpick_training.methods.compose.warm_start import warm_start
from shotpick_training.methods.shortening import shortened


def train_default(run: Run) -> Fitted:
    rows, settings, progress = run.rows, run.settings, run.progress
    earlier = Bundle(settings.init_from).model() if settings.init_from else run.experience.taught
    composes, start = _composes(run, earlier), starting_point(settings, rows, progress, earlier)
    inherited = safetensors.torch.load(start.weights) if start.weights else {}
    if not composes:
        prepared = prepare(run, start)
        torch.manual_seed(settings.seed)  # The same from here on, resumed or not.
        vectors, listed = prepared.vectors, shortlisted(prepared, run)
    else:
        # An encoder is tuned together with an aim, of which composing has no further use.
        tunes = not earlier and (settings.tune_encoder or fast_source(settings.encoder))
        if tunes:
            vectors = prepare(run, start).vectors
        else:
            vectors = embedded_inputs(start, rows, run.device, progress)
            vectors = vectors if earlier else shortened(vectors, run)
        torch.manual_seed(settings.seed)
        knows_outputs = vectors.encoder.spec.tuned and bool(tunes or earlier)
        listed = warm_start(rows, vectors.vectors, settings, progress, tuned=knows_outputs)
    method = (Composing if composes else Aiming)(
        listed, inherited, settings, progress, same_keys=run.experience.taught is not None
    )
    return learn_and_validate(
        method, vectors, run.scorer, settings, progress, run.experience.logged
    )


def _composes(run: Run, earlier: Model | None) -> bool:
    """Choose the policy. Whole labels and numbers have no parts to compose, and images no words."""
    picks, images = run.settings.picks, run.rows.template.images
    if earlier:
        return bool(earlier.policy and earlier.policy.method == ComposingPolicy.spec.method)
    if picks == "compose" and images:
        raise TrainingError("--picks compose reads the query's words, and the examples have images")
    return picks == "compose" or (picks == "auto" and run.kind == "text" and not images)


METHOD = TrainingMethod(
    train_default,
    frozenset(
        {
            "--init-from",
            "--tune-encoder",
            "--encoder-layers",
            "--encoder fast",
            "--picks",
            "--precision int8",
        }
    ),
)
