"""From a torch module to ONNX bytes."""

import io
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn


def to_onnx(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    axes: Sequence[str] = ("batch",),
) -> bytes:
    """Trace `module`, with the leading `axes` of every input and output left open."""
    buffer = io.BytesIO()
    # The tracing exporter needs no further package, and takes a fraction of a second a graph.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: dict(enumerate(axes)) for name in (*inputs, *outputs)},
            opset_version=17,
            dynamo=False,
        )
    return buffer.getvalue()
