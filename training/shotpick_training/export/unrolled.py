"""The whole loop for one query as one graph: see `shotpick.selecting.unrolled`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from shotpick.selecting.unrolled import FAR, RIVALS, Lists
from shotpick_training.export.folded import FoldedPolicy
from shotpick_training.onnx_graph import to_onnx


class _WithoutPadding(torch.autograd.Function):
    """`rows[rows >= 0]`, which torch would export as four operations."""

    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        return rows[rows >= 0]

    @staticmethod
    def symbolic(graph: Any, rows: Any) -> Any:
        padding, flat = (graph.op("Constant", value_t=torch.tensor(v)) for v in (-1, [-1]))
        line = graph.op("Reshape", rows, flat)
        return graph.op("Compress", line, graph.op("Greater", line, padding))


class _Unrolled(nn.Module):
    def __init__(self, policy: FoldedPolicy, shots: int) -> None:
        super().__init__()
        self.policy, self._shots = policy, shots

    def forward(self, query: Tensor, *arrays: Tensor) -> tuple[Tensor, ...]:
        centres, centre_offsets, rows, probes, keys, offsets = arrays
        target, stop, memory = self.policy.start(query)
        steps: list[tuple[Tensor, ...]] = []
        while True:
            near = linear(target, centres, centre_offsets).topk(probes)  # type: ignore[arg-type]
            found = _WithoutPadding.apply(rows[near.indices[0, :-1]])  # type: ignore[no-untyped-call]
            scores = linear(target, keys[found], offsets[found])
            for earlier, *_ in steps:
                scores = torch.where(found == earlier, FAR, scores)
            best = scores.topk(RIVALS)
            pick = found[best.indices[:, 0]]
            steps.append((pick, target, stop, best.values, near.values))
            if len(steps) == self._shots:
                return tuple(map(torch.cat, zip(*steps, strict=True)))
            target, stop, memory = self.policy.advance(memory, keys[pick])


def unrolled_graph(policy: FoldedPolicy, shots: int) -> bytes:
    """Build the whole loop as one graph. The pool's arrays are its inputs, so it suits any pool."""
    size = policy.policy.spec.key_size
    rows = torch.zeros(3, RIVALS, dtype=torch.long)
    lists = torch.ones(3, size), torch.ones(3), rows, torch.tensor(2)
    inputs = dict(zip(Lists._fields, [*lists, torch.ones(5, size), torch.ones(5)], strict=True))
    axes = dict.fromkeys(["centres", "centre_offsets"], ("lists",))
    axes |= dict.fromkeys(["keys", "offsets"], ("examples",))
    return to_onnx(
        _Unrolled(policy, shots),
        {"query": torch.ones(1, policy.policy.dimension), **inputs},
        ["picks", "targets", "stops", "scores", "centre_scores"],
        axes=(),
        own_axes={**axes, "rows": ("lists", "longest")},
    )
