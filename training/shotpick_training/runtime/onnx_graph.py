"""From a torch module to ONNX bytes."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn


class Traced(nn.Module):
    """Lets any function of a module's weights be exported as if it were the module."""

    def __init__(self, owner: nn.Module, method: Callable[..., object]) -> None:
        super().__init__()
        self.owner, self._method = owner, method

    def forward(self, *inputs: Tensor) -> object:
        return self._method(*inputs)


def to_onnx(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    axes: Sequence[str] = ("batch",),
    own_axes: Mapping[str, Mapping[int, str]] | None = None,
) -> bytes:
    """Trace `module`, with each input's and output's leading `axes`, or `own_axes`, left open."""
    buffer = io.BytesIO()
    # The tracing exporter needs no further package, and takes a fraction of a second a graph.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={
                name: dict((own_axes or {}).get(name, enumerate(axes)))
                for name in (*inputs, *outputs)
            },
            opset_version=17,
            dynamo=False,
        )
    return buffer.getvalue()
