"""Rewrites a transformer's graph into fewer, larger operations. It needs the `onnx` package."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_by_fusion

from shotpick.encoders.base import EncoderFiles
from shotpick.encoders.transformer import POOLED

_CONTRIB = "com.microsoft"


def fused(files: EncoderFiles, *, half: bool = False) -> onnx.ModelProto:
    """Fuse attention and the layer norms, and take the mean over tokens inside the graph.

    With `half`, it computes in 16 bits, and still takes and gives what it did.
    """
    options = FusionOptions("bert")
    options.use_multi_head_attention, options.enable_embed_layer_norm = True, False
    with _quietly():
        optimized = optimize_by_fusion(onnx.load_from_string(files.weights), "bert", 0, 0, options)
        if all(one.domain != _CONTRIB for one in optimized.model.opset_import):
            optimized.model.opset_import.append(helper.make_opsetid(_CONTRIB, 1))
        if half:
            optimized.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        optimized.topological_sort()
    model: onnx.ModelProto = optimized.model
    graph = model.graph
    masked = any(one.name == "attention_mask" for one in graph.input)
    by_token = len(graph.output[0].type.tensor_type.shape.dim) == 3
    pools = any(one.name == POOLED for one in graph.output)
    if masked and by_token and not pools and files.spec.pooling in ("mean", "sqrt"):
        _add_pooling(graph)
    return model


def _add_pooling(graph: onnx.GraphProto) -> None:
    """Sum the tokens' vectors under the mask, by operations that every opset has."""
    for name, shape in (("pooling row", [0, 1, -1]), ("pooling flat", [0, -1])):
        graph.initializer.append(numpy_helper.from_array(np.array(shape), name))
    graph.node.extend(
        [
            helper.make_node("Cast", ["attention_mask"], ["pooling mask"], to=TensorProto.FLOAT),
            helper.make_node("Reshape", ["pooling mask", "pooling row"], ["pooling weights"]),
            helper.make_node("MatMul", ["pooling weights", graph.output[0].name], ["pooling sum"]),
            helper.make_node("Reshape", ["pooling sum", "pooling flat"], [POOLED]),
        ]
    )
    graph.output.append(helper.make_tensor_value_info(POOLED, TensorProto.FLOAT, None))


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the optimiser, which reports each fusion that it tries."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
