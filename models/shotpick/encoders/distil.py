"""`--encoder fast`: a transformer's reading of each token alone, kept as a table."""

from dataclasses import replace

import numpy as np

from shotpick.encoders.base import EncoderFiles, EncoderSpec
from shotpick.encoders.hub import DEFAULT_ENCODER
from shotpick.encoders.table import table_bytes
from shotpick.encoders.transformer import TransformerEncoder
from shotpick.errors import EncoderError
from shotpick.progress import SILENT, Progress
from shotpick.runtime.device import Device

_WIDTH = 128
_WINDOW = 1024
_TOKENS_AT_ONCE = 512


def fast_source(name: str, images: bool = False) -> str | None:
    """Return the encoder that `fast` or `fast:NAME` is distilled from; None for any other name."""
    prefix, _, source = name.partition(":")
    if prefix == "fast" and images:
        raise EncoderError("--encoder fast reads text, and the examples have images")
    return source or DEFAULT_ENCODER if prefix == "fast" else None


def as_table(spec: EncoderSpec) -> EncoderSpec:
    return replace(
        spec, kind="table", pooling="mean", max_tokens=_WINDOW, tuned=True, prefix="", external=()
    )


def distil(files: EncoderFiles, device: Device, progress: Progress = SILENT) -> EncoderFiles:
    """Embed every token as a sentence, and keep the principal axes.

    The vectors keep their lengths, which are short for words that say little.
    """
    encoder = TransformerEncoder(files, device)
    opening, closing = encoder.opening, encoder.closing
    size, parts = encoder.tokenizer.get_vocab_size(), []
    with progress.stage("Distilling token vectors", size) as advance:
        for start in range(0, size, _TOKENS_AT_ONCE):
            tokens = range(start, min(size, start + _TOKENS_AT_ONCE))
            parts.append(encoder.pooled([[*opening, token, *closing] for token in tokens]))
            advance(len(tokens))
    table = np.concatenate(parts)
    table -= table.mean(axis=0)
    axes = np.linalg.eigh((table.T @ table).astype(np.float64))[1][:, ::-1][:, :_WIDTH]
    table = table @ axes.astype(np.float32)
    table /= np.linalg.norm(table, axis=1).mean()
    table[opening + closing] = 0
    return EncoderFiles(as_table(files.spec), table_bytes(table), files.preprocessor)
