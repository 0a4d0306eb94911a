"""Exports all of a shortlisting policy's steps as one ONNX graph, with a `Loop` in it."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from shotpick.selecting.policy import Candidates, Steps
from shotpick_training.policies.shortlisting import ShortlistingModule, Table
from shotpick_training.runtime.onnx_graph import Traced, to_onnx

_CHANGING = ("moving", "bias", "needs")
_KINDS = {
    torch.long: TensorProto.INT64,
    torch.float: TensorProto.FLOAT,
    torch.bool: TensorProto.BOOL,
}


@torch.no_grad()
def steps_graph(policy: ShortlistingModule, memory: Tensor, described: Tensor) -> bytes:
    """Build the graph, by tracing the policy on a sample of its memory and described keys."""
    ones = torch.ones(*described.shape[:2], 1)
    samples = [memory, described, ones, ones.long(), 2 * ones, 0 * ones]
    given = dict(zip(["memory", *Candidates._fields], samples, strict=True))

    def begin(memory: Tensor, *candidates: Tensor) -> tuple[Tensor, ...]:
        described, nearness, answers, tokens, bias = candidates
        reading = policy.describe(memory, described, answers)
        table, shares = policy.begin(reading, nearness, tokens, bias)
        return *(part for part in table if part is not None), shares

    def step(number: Tensor, least: Tensor, *parts: Tensor) -> tuple[Tensor, ...]:
        table, pick, score, stop = policy.step(number, Table(*parts))
        going_on = (stop.min() <= 0) | (number < least)
        changed = (getattr(table, name) for name in changing)
        return going_on, *changed, pick, score, stop

    table = dict(zip(Table._fields, begin(*given.values())[:-1], strict=False))
    changing = [name for name in _CHANGING if name in table]
    first = {f"first {name}": part for name, part in table.items()}
    outer = _graph(policy, begin, given, [*first, "shares"], "begin")
    # The body reads what never changes straight from the graph around it.
    inner = {f"{'this' if name in changing else 'first'} {name}": t for name, t in table.items()}
    counts = {"number": torch.tensor(0), "least": torch.tensor(1)}
    outputs = ["going on", *(f"next {name}" for name in changing), "pick", "score", "stop"]
    body = _graph(policy, step, counts | inner, outputs, "step").graph
    carried = {f"this {name}": table[name] for name in changing}
    _declare(body.input, {"number": counts["number"], "went on": torch.tensor(True)} | carried)
    for one in body.output:
        one.type.tensor_type.ClearField("shape")
    outer.graph.node.append(
        helper.make_node(
            "Loop",
            ["most", "", *(f"first {name}" for name in changing)],
            [*(f"last {name}" for name in changing), *Steps._fields[:-1]],
            body=body,
        )
    )
    _declare(outer.graph.input, given | dict.fromkeys(("least", "most"), counts["least"]))
    del outer.graph.output[:]
    for name, kind in zip(Steps._fields, (torch.long, *[torch.float] * 3), strict=True):
        outer.graph.output.append(helper.make_tensor_value_info(name, _KINDS[kind], None))
    return bytes(outer.SerializeToString())


def _graph(
    policy: nn.Module,
    method: Callable[..., object],
    inputs: dict[str, Tensor],
    outputs: Sequence[str],
    prefix: str,
) -> onnx.ModelProto:
    """Trace a graph whose inner names cannot clash with another's."""
    axes = {name: _open_axes(name, one) for name, one in inputs.items()}
    model = onnx.load_from_string(to_onnx(Traced(policy, method), inputs, outputs, (), axes))
    public = {*inputs, *outputs, ""}
    for node in model.graph.node:
        node.name = f"{prefix} {node.name}"
        for names in (node.input, node.output):
            names[:] = [_renamed(name, public, prefix) for name in names]
    for constant in model.graph.initializer:
        constant.name = _renamed(constant.name, public, prefix)
    return model


def _renamed(name: str, public: Container[str], prefix: str) -> str:
    return name if name in public else f"{prefix} {name}"


def _open_axes(name: str, sample: Tensor) -> dict[int, str]:
    """Name the axes whose size varies. Most of a table has its candidates last."""
    if sample.ndim < 3:
        return {0: "batch"} if sample.ndim else {}
    in_rows = name.startswith(("this", "first")) and not name.endswith("items")
    return {0: "batch", 2 if in_rows else 1: "candidates"}


def _declare(inputs: Any, samples: dict[str, Tensor]) -> None:
    """Replace a graph's inputs, since tracing drops those that it does not use."""
    del inputs[:]
    for name, sample in samples.items():
        shape = [*(dict(enumerate(sample.shape)) | _open_axes(name, sample)).values()]
        inputs.append(helper.make_tensor_value_info(name, _KINDS[sample.dtype], shape))
