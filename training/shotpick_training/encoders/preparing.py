"""Choosing the encoder that training starts from, and embedding the rows with it."""

from dataclasses import dataclass
from typing import NamedTuple

from shotpick.bundle import Model
from shotpick.bundle.fitting import fit_encoder
from shotpick.encoders import EncoderFiles, open_encoder
from shotpick.encoders.distil import fast_source
from shotpick.progress import Progress
from shotpick.runtime.device import Device
from shotpick_training.data.rows import Embedded, TrainingRows, embed
from shotpick_training.encoders.in_torch import fetch_or_export_encoder, stock_of
from shotpick_training.encoders.int8 import with_int8
from shotpick_training.errors import TrainingError
from shotpick_training.policies.base import WEIGHTS
from shotpick_training.settings import TrainSettings


class StartingPoint(NamedTuple):
    """The encoder that training begins with, and any policy that it inherits."""

    stock: EncoderFiles
    """The encoder of the kNN that the policy must beat."""
    encoder: EncoderFiles
    weights: bytes = b""
    """Of a policy to start from, if any. The encoder is then that policy's, and stays as it is."""


@dataclass(frozen=True)
class Vectors:
    """The rows as the stock encoder sees them, and as the policy's own does."""

    stock: EncoderFiles
    stock_vectors: Embedded
    encoder: EncoderFiles
    vectors: Embedded


def starting_point(
    settings: TrainSettings, rows: TrainingRows, progress: Progress, earlier: Model | None
) -> StartingPoint:
    """Fetch the encoder that the settings name, or take over an `earlier` model's."""
    images = rows.template.images
    if images and settings.tune_encoder:
        raise TrainingError("--tune-encoder tunes encoders of text, and the examples have images")
    if earlier is None:
        name = fast_source(settings.encoder, images) or settings.encoder
        stock = fetch_or_export_encoder(name, images).prompted(settings.encoder_prompt)
        stock = fit_encoder(stock, rows.template, rows.examples)
        if not fast_source(settings.encoder):
            stock = with_int8(stock, rows, settings, progress)
        return StartingPoint(stock, stock)
    if WEIGHTS not in earlier.policy_files:
        method = earlier.policy.method if earlier.policy else "kNN"
        raise TrainingError(
            f"--init-from needs a trained default policy, and {settings.init_from} is {method}"
        )
    if earlier.template.images != images:
        raise TrainingError("--init-from cannot carry a policy between text and images")
    spec = earlier.encoder.spec
    stock = stock_of(spec) if spec.tuned else earlier.encoder
    return StartingPoint(stock, earlier.encoder, earlier.policy_files[WEIGHTS])


def embedded_inputs(
    start: StartingPoint, rows: TrainingRows, device: Device, progress: Progress
) -> Vectors:
    """Embed the rows' inputs, for a policy that reads outputs by their words."""

    def embedded(files: EncoderFiles) -> Embedded:
        return embed(rows, open_encoder(files, device), progress, with_outputs=False)

    encoder, vectors = start.encoder, embedded(start.encoder)
    stock = encoder if encoder.spec.kind == "table" else start.stock
    return Vectors(stock, vectors if stock is encoder else embedded(stock), encoder, vectors)
