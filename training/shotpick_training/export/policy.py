"""Exporting a policy to ONNX, and checking that it still picks the same sequences."""

import copy
import math
from statistics import fmean

import safetensors.torch
import torch
from torch import Tensor, nn

from shotpick.selecting.policy import OnnxPolicy, State
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.errors import TrainingError
from shotpick_training.export.folded import FoldedPolicy
from shotpick_training.export.unrolled import unrolled_graph
from shotpick_training.onnx_graph import to_onnx
from shotpick_training.policy import WEIGHTS, PolicyModule, TorchPolicy

_CHECKED_QUERIES = 200
_ALLOWED_MISMATCH, _ROUNDING = 0.02, 1e-5


class _Method(nn.Module):
    def __init__(self, policy: nn.Module, name: str) -> None:
        super().__init__()
        self.policy, self._name = policy, name

    def forward(self, *inputs: Tensor) -> object:
        return getattr(self.policy, self._name)(*inputs)


def export_policy(policy: PolicyModule) -> dict[str, bytes]:
    """Return a bundle's policy files: its graphs, and any weights for `--init-from`."""
    policy = copy.deepcopy(policy).cpu().eval()
    vectors = torch.ones(2, policy.dimension)
    features, files = torch.ones(2, policy.features.width), policy.features.files()
    examples = {"inputs": vectors, "outputs": vectors.clone(), "features": features}
    queries = torch.from_numpy(policy.features.as_queries(vectors.numpy(), features.numpy()))
    memory, picked = policy.start(queries)[2].detach(), policy.keys(*examples.values()).detach()
    if policy.features.stored:
        picked = torch.cat([picked, examples["features"]], 1)
        scored = {"memory": memory, "candidates": picked[:, None].repeat(1, 3, 1)}
        several = dict.fromkeys(("candidates", "scores"), ("batch", "candidates"))
        files[OnnxPolicy.SCORE] = to_onnx(
            _Method(policy, "score"), scored, ["scores"], own_axes=several
        )
    folded = FoldedPolicy(policy)
    graphs = [
        to_onnx(_Method(policy, "keys"), examples, ["keys"]),
        to_onnx(_Method(folded, "start"), {"queries": queries}, State._fields),
        to_onnx(_Method(folded, "advance"), {"previous": memory, "picked": picked}, State._fields),
    ]
    files |= dict(zip(OnnxPolicy.GRAPHS, graphs, strict=True))
    if policy.unrolled_shots:
        files[OnnxPolicy.UNROLLED] = unrolled_graph(folded, policy.unrolled_shots)
    if weights := policy.inheritable():
        files[WEIGHTS] = safetensors.torch.save(weights)
    return files


def check_export(
    policy: PolicyModule, files: dict[str, bytes], training_pool: TrainingPool
) -> float:
    """Return the share of queries for which ONNX Runtime and torch choose the same sequence."""
    rows, exported = training_pool.rows, OnnxPolicy(policy.spec, files, "cpu")
    queries = torch.cat([rows.validation, rows.practice, rows.pool])[:_CHECKED_QUERIES]
    pool = TrainingPool(rows, training_pool.vectors, exported, training_pool.shots)
    served = pool.scored_picks(exported, queries)
    same = fmean(map(_alike, served, training_pool.scored_picks(TorchPolicy(policy), queries)))
    if same < 1 - _ALLOWED_MISMATCH:
        raise TrainingError(
            f"the ONNX export picks what torch picks for only {same:.0%} of {len(queries)} "
            "queries, so no bundle was written"
        )
    return same


def _alike(a: list[tuple[int, float]], b: list[tuple[int, float]]) -> bool:
    """Tell whether two sequences are equal, but for rounding between near ties."""
    for (row, score), (other, other_score) in zip(a, b, strict=False):
        if row != other:
            return math.isclose(score, other_score, rel_tol=_ROUNDING, abs_tol=_ROUNDING)
    return len(a) == len(b)
