"""Encoders: queries and examples in, vectors out."""

from shotpick.encoders.base import Encoder, EncoderFiles, EncoderSpec
from shotpick.encoders.hub import DEFAULT_ENCODER, NoOnnxGraphError, fetch_encoder
from shotpick.encoders.image import ImageEncoder
from shotpick.encoders.matrix import MatrixEncoder
from shotpick.encoders.resident import resident_encoder
from shotpick.encoders.table import TableEncoder
from shotpick.encoders.transformer import TransformerEncoder
from shotpick.errors import EncoderError, ShotpickError
from shotpick.runtime.device import Device

__all__ = [
    "DEFAULT_ENCODER",
    "Encoder",
    "EncoderFiles",
    "EncoderSpec",
    "MatrixEncoder",
    "NoOnnxGraphError",
    "fetch_encoder",
    "open_encoder",
]


def open_encoder(files: EncoderFiles, device: Device = "cpu", *, serving: bool = False) -> Encoder:
    """Open an encoder. Unless it is `serving`, it gives the CPU's vectors on any device."""
    try:
        match files.spec.kind:
            case "table":
                return TableEncoder(files)
            case "matrix":
                return MatrixEncoder(files)
            case "image":
                return ImageEncoder(files, device)
            case "transformer" if serving and device == "cuda":
                return resident_encoder(files, device)
            case "transformer":
                return TransformerEncoder(files, device)
    except ShotpickError:
        raise
    except Exception as error:  # ONNX Runtime and tokenizers raise bare Exceptions.
        raise EncoderError(f"cannot load the encoder {files.spec.source}: {error}") from None
