"""Rewrites an encoder's graph to multiply in 8 bits, with scales that are fixed beforehand.

ONNX Runtime's own dynamic quantisation takes its scales from each run, so that a text's vector
would depend on its batch. These come from made-up texts, so they are the same for every pool.
"""

from collections.abc import Callable, Iterator

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from shotpick.encoders import EncoderFiles
from shotpick.encoders.fusing import fused
from shotpick.encoders.transformer import FIXED_SCALES
from shotpick.prompts.tokens import load_tokenizer
from shotpick.runtime.arrays import Floats
from shotpick.runtime.device import cpu_count, open_graph

_WEIGHT_LEVELS = 63  # Only 7 bits, since CPUs without VNNI would overflow on 8.
_SMOOTHING = 0.6  # How much of a wide channel's range is moved into the weights.
_HEADROOM = 1.2
_SMALLEST_TABLE = 1 << 20
_PROSE = (
    "Why was I charged twice? | SELECT name FROM city WHERE size > 10; | Play some jazz, please. | "
    "The film is slow, but its ending makes up for that! | ok | Wie spät ist es? | 3 + 4 = 7 | "
    "No. | Thanks! | awful , dull . | ? | yes , it is . | Hello"
)
_LENGTHS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 96)

Constant = Callable[[NDArray[np.generic] | np.generic], str]
"""Adds an array to the graph, and returns its name."""


def quantised(files: EncoderFiles) -> bytes:
    model = fused(files)
    graph, weights = model.graph, {one.name: one for one in model.graph.initializer}

    def weight(node: onnx.NodeProto, place: int) -> Floats | None:
        found = weights.get(node.input[place])
        fits = found is not None and len(found.dims) == 2 and found.data_type == TensorProto.FLOAT
        return numpy_helper.to_array(found) if found is not None and fits else None

    products = [n for n in graph.node if n.op_type == "MatMul" and weight(n, 1) is not None]
    ranges = _ranges(model, files, sorted({node.input[0] for node in products}))
    added: list[TensorProto] = []

    def constant(array: NDArray[np.generic] | np.generic) -> str:
        added.append(numpy_helper.from_array(np.asarray(array), f"int8 {len(added)}"))
        return str(added[-1].name)

    nodes, done = list[onnx.NodeProto](), set[str]()
    for node in graph.node:
        if node.op_type == "MatMul" and (matrix := weight(node, 1)) is not None:
            nodes += _product(node, matrix, ranges[node.input[0]], constant, node.input[0] in done)
            done.add(node.input[0])
        elif node.op_type == "Gather" and (table := weight(node, 0)) is not None:
            nodes += _lookup(node, table, constant) if table.size > _SMALLEST_TABLE else [node]
        elif node.op_type == "SkipLayerNormalization":
            nodes += _sum_and_norm(node)
        else:
            nodes.append(node)
    used = {name for node in nodes for name in node.input}
    kept = [one for one in [*graph.initializer, *added] if one.name in used]
    rebuilt = helper.make_graph(nodes, graph.name, graph.input, graph.output, kept)
    result = helper.make_model(
        rebuilt, ir_version=model.ir_version, opset_imports=model.opset_import
    )
    helper.set_model_props(result, {FIXED_SCALES: "1"})
    return bytes(result.SerializeToString())


def _ranges(model: onnx.ModelProto, files: EncoderFiles, names: list[str]) -> dict[str, Floats]:
    """Find how large each channel of these tensors gets."""
    count = len(model.graph.output)
    model.graph.output.extend(
        helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in names
    )
    session = open_graph(model.SerializeToString(), threads=cpu_count())
    del model.graph.output[count:]
    largest: dict[str, Floats] = {}
    for tokens in _made_up(files) if names else ():
        ids = np.array([tokens], np.int64)
        given = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        given["position_ids"] = np.arange(len(tokens))[None]
        feed = {one.name: given[one.name] for one in session.get_inputs()}
        for name, values in zip(names, session.run(names, feed), strict=True):
            own = np.abs(values).reshape(-1, values.shape[-1]).max(0)
            largest[name] = np.maximum(largest.get(name, own), own)
    return {name: np.maximum(own, np.median(own) + 1e-6) for name, own in largest.items()}


def _made_up(files: EncoderFiles) -> Iterator[list[int]]:
    tokenizer, rng = load_tokenizer(files.preprocessor), np.random.default_rng(0)
    size, most = tokenizer.get_vocab_size(), files.spec.max_tokens
    texts = _PROSE.split(" | ")
    texts += [
        tokenizer.decode(rng.integers(size // n, size=length).tolist())
        for length in _LENGTHS
        for n in (1, 8)
    ]
    for text in texts:
        yield (tokenizer.encode(files.spec.prefix + text).ids or [0])[:most]


def _product(
    node: onnx.NodeProto, matrix: Floats, largest: Floats, constant: Constant, shared: bool
) -> list[onnx.NodeProto]:
    """Write one product in 8 bits. With `shared`, an earlier one has quantised its input."""
    given, smooth = node.input[0], (largest**_SMOOTHING).astype(np.float32)
    step = constant(np.float32(_HEADROOM * (largest / smooth).max() / 127))
    zero, matrix = constant(np.uint8(128)), matrix * smooth[:, None]
    steps = np.abs(matrix).max(0) / _WEIGHT_LEVELS + np.float32(1e-12)
    factors = [constant(np.round(matrix / steps).astype(np.int8)), step, constant(steps), zero]
    product = helper.make_node(
        "MatMulIntegerToFloat", [f"{given} int8", *factors], node.output, domain="com.microsoft"
    )
    if shared:
        return [product]
    return [
        helper.make_node("Mul", [given, constant(1 / smooth)], [f"{given} smooth"]),
        helper.make_node("QuantizeLinear", [f"{given} smooth", step, zero], [f"{given} int8"]),
        product,
    ]


def _sum_and_norm(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Write a fused residual and layer norm as two operations, which a CPU runs faster."""
    given, skipped, scale, *rest = node.input
    total = "".join(node.output[3:]) or f"{node.output[0]} sum"
    norm = helper.make_node("LayerNormalization", [total, scale, *rest[:1]], node.output[:1])
    norm.attribute.extend(node.attribute)
    # ONNX Runtime would fuse an Add again as it loads the graph.
    return [helper.make_node("Sum", [given, skipped, *rest[1:]], [total]), norm]


def _lookup(node: onnx.NodeProto, table: Floats, constant: Constant) -> list[onnx.NodeProto]:
    """Write a table of token vectors in 8 bits, with a scale for each row."""
    steps = np.abs(table).max(1, keepdims=True) / 127 + np.float32(1e-12)
    rows, (name,) = constant(np.round(table / steps).astype(np.int8)), node.output
    return [
        helper.make_node("Gather", [rows, node.input[1]], [f"{name} int8"]),
        helper.make_node("Cast", [f"{name} int8"], [f"{name} levels"], to=TensorProto.FLOAT),
        helper.make_node("Gather", [constant(steps), node.input[1]], [f"{name} steps"]),
        helper.make_node("Mul", [f"{name} levels", f"{name} steps"], [name]),
    ]
