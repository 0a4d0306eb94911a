"""Finding an encoder's files in a folder or on the Hugging Face Hub."""

import json
from pathlib import Path
from typing import Any

from shotpick.encoders.base import EncoderFiles, EncoderSpec
from shotpick.errors import EncoderError

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_IMAGE_ENCODER = "google/siglip-base-patch16-224"

# Where the default encoder's graph comes from: the same weights, published as ONNX.
_GRAPH_SOURCES = {DEFAULT_ENCODER: "Xenova/all-MiniLM-L6-v2"}


class NoOnnxGraphError(EncoderError):
    """The model exists, but only its torch weights can be had."""


def fetch_encoder(name: str = DEFAULT_ENCODER, images: bool = False) -> EncoderFiles:
    """The ONNX graph and preprocessor of an encoder of text or `images`, by hub name or folder."""
    spec, preprocessor = describe_encoder(name, images)
    holder = _GRAPH_SOURCES.get(spec.source, spec.source)
    file = "vision_model.onnx" if images else "model.onnx"
    try:
        graph = _find(holder, f"onnx/{file}") or _find(holder, file)
    except EncoderError as error:  # Offline or on a mirror, a missing file looks like any failure.
        raise NoOnnxGraphError(f"{error}. The [train] extra can export it instead") from None
    if graph is None:
        raise NoOnnxGraphError(
            f"the encoder {spec.source} has no onnx/{file} or {file}; install Shotpick's "
            "[train] extra to have it exported, or choose one that has"
        )
    return EncoderFiles(spec, graph.read_bytes(), preprocessor)


def describe_encoder(name: str, images: bool = False) -> tuple[EncoderSpec, bytes]:
    """An encoder's settings, and its tokenizer or the way it prepares images."""
    if Path(name).is_dir():
        name = str(Path(name).resolve())
    elif "/" not in name:
        name = f"sentence-transformers/{name}"
    if images:
        name = DEFAULT_IMAGE_ENCODER if name == DEFAULT_ENCODER else name
        if (preprocessor := _find(name, "preprocessor_config.json")) is None:
            raise EncoderError(
                f"the examples have images, but the encoder {name} has no "
                f"preprocessor_config.json; use one like {DEFAULT_IMAGE_ENCODER}"
            )
        return EncoderSpec(name, kind="image"), preprocessor.read_bytes()
    tokenizer = fetch_tokenizer(name)
    first_token = _settings(name, "1_Pooling/config.json").get("pooling_mode_cls_token")
    window = _settings(name, "sentence_bert_config.json").get("max_seq_length") or 256
    return EncoderSpec(name, "cls" if first_token else "mean", window), tokenizer


def fetch_tokenizer(name: str) -> bytes:
    if (tokenizer := _find(name, "tokenizer.json")) is None:
        raise EncoderError(f"the encoder {name} has no tokenizer.json")
    return tokenizer.read_bytes()


def _settings(name: str, file: str) -> dict[str, Any]:
    path = _find(name, file)
    return json.loads(path.read_bytes()) if path else {}


def _find(name: str, file: str) -> Path | None:
    if Path(name).is_dir():
        path = Path(name, file)
        return path if path.is_file() else None
    # Imported here, so that serving a bundle never loads a network client.
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        cached = try_to_load_from_cache(name, file)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        return Path(hf_hub_download(name, file))
    except Exception as error:
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            return None
        reason = str(error).strip().partition("\n")[0]
        raise EncoderError(
            f"the encoder {name} is not a folder, and its {file} could not be downloaded: {reason}"
        ) from None
