"""Writes a BERT as an ONNX graph whose attention is one operation.

ONNX Runtime cannot fuse the attention in a graph that torch has traced. Such a graph also has no
mask, so texts of different lengths cannot share a run, and a GPU cannot keep to fixed shapes.
"""

from typing import Any

import numpy as np
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor

_CONTRIB = "com.microsoft"
_IDS, _MASK, _HIDDEN = "input_ids", "attention_mask", "last_hidden_state"


def is_plain_bert(model: Any) -> bool:
    """Tell whether a model from transformers is one that `bert_graph` can write."""
    config = model.config
    return (
        config.model_type == "bert"
        and config.hidden_act == "gelu"
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and not config.is_decoder
    )


def bert_graph(model: Any) -> bytes:
    """Write a graph that gives a vector for each token. Rows may be padded at their ends."""
    graph, embeddings = _Graph(), model.embeddings
    places = embeddings.position_embeddings.weight + embeddings.token_type_embeddings.weight[0]
    hidden = graph.normalised(
        graph.add("Gather", embeddings.word_embeddings.weight, _IDS),
        graph.add("Slice", places, [0], graph.add("Shape", _IDS, start=1)),
        embeddings.LayerNorm,
    )
    mask = graph.add("Cast", _MASK, to=TensorProto.INT32)
    lengths = graph.add("ReduceSum", mask, [1], keepdims=0)
    for layer in model.encoder.layer:
        attended = graph.attention(hidden, lengths, layer.attention.self)
        hidden = graph.residual(attended, hidden, layer.attention.output)
        dense = layer.intermediate.dense
        wide = graph.add("BiasGelu", graph.product(hidden, dense), dense.bias, domain=_CONTRIB)
        hidden = graph.residual(wide, hidden, layer.output)
    return graph.finished(model.config.hidden_size)


class _Graph:
    """An ONNX graph that is being written. Its methods add nodes, and return an output's name."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._weights: list[TensorProto] = []

    def add(self, kind: str, *inputs: str | Tensor | list[int], **attributes: Any) -> str:
        name, given = f"{kind} {len(self._nodes)}", [*map(self._name_of, inputs)]
        self._nodes.append(helper.make_node(kind, given, [name], name, **attributes))
        return name

    def product(self, hidden: str, linear: Any) -> str:
        """Apply a linear layer without its bias, which the next node adds."""
        return self.add("MatMul", hidden, linear.weight.T)

    def attention(self, hidden: str, lengths: str, module: Any) -> str:
        parts = module.query, module.key, module.value
        return self.add(
            "MultiHeadAttention",
            *(self.product(hidden, part) for part in parts),
            torch.cat([part.bias for part in parts]),
            lengths,
            domain=_CONTRIB,
            num_heads=module.num_attention_heads,
        )

    def residual(self, given: str, skipped: str, module: Any) -> str:
        """Apply a block's last linear layer, add what the block was given, and normalise."""
        norm = module.LayerNorm
        inputs = self.product(given, module.dense), skipped, norm.weight, norm.bias
        return self.add(
            "SkipLayerNormalization", *inputs, module.dense.bias, domain=_CONTRIB, epsilon=norm.eps
        )

    def normalised(self, one: str, other: str, norm: Any) -> str:
        total = self.add("Sum", one, other)
        return self.add("LayerNormalization", total, norm.weight, norm.bias, epsilon=norm.eps)

    def finished(self, width: int) -> bytes:
        """Make the last node's output that of the graph, and return the graph's bytes."""
        self._nodes[-1].output[0], axes = _HIDDEN, ["batch", "tokens"]
        inputs = [helper.make_tensor_value_info(n, TensorProto.INT64, axes) for n in (_IDS, _MASK)]
        output = helper.make_tensor_value_info(_HIDDEN, TensorProto.FLOAT, [*axes, width])
        graph = helper.make_graph(self._nodes, "bert", inputs, [output], self._weights)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        model = helper.make_model(graph, ir_version=8, opset_imports=versions)
        return bytes(model.SerializeToString())

    def _name_of(self, given: str | Tensor | list[int]) -> str:
        if isinstance(given, str):
            return given
        array = given.numpy(force=True) if isinstance(given, Tensor) else np.array(given, np.int64)
        self._weights.append(numpy_helper.from_array(array, f"weight {len(self._weights)}"))
        return str(self._weights[-1].name)
