"""Sentence encoders: text in, unit vectors out."""

from shotpick.encoders.hub import DEFAULT_ENCODER, NoOnnxGraphError, fetch_encoder
from shotpick.encoders.runtime import Encoder, EncoderFiles, EncoderSpec

__all__ = [
    "DEFAULT_ENCODER",
    "Encoder",
    "EncoderFiles",
    "EncoderSpec",
    "NoOnnxGraphError",
    "fetch_encoder",
]
