"""Finding an encoder's files in a folder or on the Hugging Face Hub."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from shotpick.encoders.base import EncoderFiles, EncoderSpec
from shotpick.encoders.sentence import describe, modules_of
from shotpick.errors import EncoderError

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_IMAGE_ENCODER = "google/siglip-base-patch16-224"

# Where the default encoder's graph comes from: the same weights, published as ONNX.
_GRAPH_SOURCES = {DEFAULT_ENCODER: "Xenova/all-MiniLM-L6-v2"}
_LOCATION = re.compile(rb"(?s)\x0a\x08location\x12(.)")  # In protobuf, then the name's length.


class NoOnnxGraphError(EncoderError):
    """The model exists, but only its torch weights can be had."""


def fetch_encoder(name: str = DEFAULT_ENCODER, images: bool = False) -> EncoderFiles:
    """Fetch the ONNX graph and preprocessor of an encoder, by hub name or folder."""
    spec, preprocessor = describe_encoder(name, images)
    if not images and "Dense" in dict(modules_of(spec.source, partial(settings_of, spec.source))):
        raise NoOnnxGraphError(
            f"the encoder {spec.source} has a Dense module, which its ONNX graph may lack; install "
            "Shotpick's [train] extra to have it exported whole"
        )
    holder = _GRAPH_SOURCES.get(spec.source, spec.source)
    file = "vision_model.onnx" if images else "model.onnx"
    try:
        graph = find_file(holder, f"onnx/{file}") or find_file(holder, file)
    except EncoderError as error:  # Offline or on a mirror, a missing file looks like any failure.
        raise NoOnnxGraphError(f"{error}. The [train] extra can export it instead") from None
    if graph is None:
        raise NoOnnxGraphError(
            f"the encoder {spec.source} has no onnx/{file} or {file}; install Shotpick's "
            "[train] extra to have it exported, or choose one that has"
        )
    folder = "onnx/" if graph.parent.name == "onnx" and graph.parent != Path(holder) else ""
    return _with_data(spec, graph.read_bytes(), preprocessor, holder, folder)


def describe_encoder(name: str, images: bool = False) -> tuple[EncoderSpec, bytes]:
    """Return an encoder's settings, and its tokenizer or the way it prepares images."""
    if Path(name).is_dir():
        name = str(Path(name).resolve())
    elif "/" not in name:
        name = f"sentence-transformers/{name}"
    if images:
        name = DEFAULT_IMAGE_ENCODER if name == DEFAULT_ENCODER else name
        if (preprocessor := find_file(name, "preprocessor_config.json")) is None:
            raise EncoderError(
                f"the examples have images, but the encoder {name} has no "
                f"preprocessor_config.json; use one like {DEFAULT_IMAGE_ENCODER}"
            )
        return EncoderSpec(name, kind="image"), preprocessor.read_bytes()
    tokenizer = fetch_tokenizer(name)
    return describe(name, partial(settings_of, name)), tokenizer


def fetch_tokenizer(name: str) -> bytes:
    if (tokenizer := find_file(name, "tokenizer.json")) is None:
        raise EncoderError(f"the encoder {name} has no tokenizer.json")
    return tokenizer.read_bytes()


def settings_of(name: str, file: str) -> Any:
    """Return a settings file's JSON; empty where the model has none."""
    try:
        path = find_file(name, file)
        return json.loads(path.read_bytes()) if path else {}
    except ValueError:
        raise EncoderError(f"the encoder {name} has a damaged {file}") from None
    except _WithheldError:
        return {}


class _WithheldError(EncoderError):
    """A file cannot be fetched. Offline or on a mirror, a missing file looks like this too."""


def _with_data(
    spec: EncoderSpec, graph: bytes, preprocessor: bytes, holder: str, folder: str
) -> EncoderFiles:
    """Add a graph's weight files. A graph over 2 GB keeps its weights in files beside it."""
    names = sorted({graph[m.end() : m.end() + m[1][0]].decode() for m in _LOCATION.finditer(graph)})
    data = []
    for name in names:
        if Path(name).name != name or not (path := find_file(holder, folder + name)):
            raise EncoderError(f"the graph of {spec.source} needs {name!r} beside it")
        data.append(path.read_bytes())
    return EncoderFiles(replace(spec, external=tuple(names)), graph, preprocessor, tuple(data))


def find_file(name: str, file: str) -> Path | None:
    if Path(name).is_dir():
        path = Path(name, file)
        return path if path.is_file() else None
    # Imported here, so that serving a bundle never loads a network client.
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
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
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        raise (
            _WithheldError if status in (403, 404) or constants.HF_HUB_OFFLINE else EncoderError
        )(
            f"the encoder {name} is not a folder, and its {file} could not be downloaded: {reason}"
        ) from None
