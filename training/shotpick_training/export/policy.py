"""Exporting a policy to ONNX, and checking that it still picks the same sequences."""

import copy
import math
from statistics import fmean
from typing import Any

import safetensors.torch
import torch

from shotpick.selecting import graphs
from shotpick.selecting.policy import State
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.errors import TrainingError
from shotpick_training.export.folded import FoldedPolicy
from shotpick_training.export.steps import steps_graph
from shotpick_training.policies.base import WEIGHTS, PolicyModule, TorchPolicy
from shotpick_training.policies.shortlisting import ShortlistingModule
from shotpick_training.runtime.onnx_graph import Traced, to_onnx

_CHECKED_QUERIES = 200
_ALLOWED_MISMATCH, _ROUNDING = 0.02, 1e-4


def export_policy(policy: PolicyModule) -> dict[str, bytes]:
    """Return a bundle's policy files: its graphs, and any weights for `--init-from`."""
    policy = copy.deepcopy(policy).cpu().eval()
    vectors = torch.ones(2, policy.dimension)
    features, files = torch.ones(2, policy.features.width), policy.features.files()
    examples = {"inputs": vectors, "outputs": vectors.clone(), "features": features}
    queries = torch.from_numpy(policy.features.as_queries(vectors.numpy(), features.numpy()))
    keys, asked = policy.keys(*examples.values()).detach(), {"queries": queries}
    files[graphs.KEYS] = to_onnx(Traced(policy, policy.keys), examples, ["keys"])
    if isinstance(policy, ShortlistingModule):
        folded = FoldedPolicy(policy)
        files[graphs.START] = to_onnx(Traced(folded, folded.read), asked, ["target", "memory"])
        described = torch.cat([keys, features], 1) if policy.features.stored else keys
        memory = policy.read(queries)[1].detach()
        files[graphs.STEPS] = steps_graph(policy, memory, described[:, None].repeat(1, 3, 1))
    else:
        stepping: Any = policy
        picked = {"previous": stepping.start(queries)[2].detach(), "picked": keys}
        files[graphs.START] = to_onnx(Traced(policy, stepping.start), asked, State._fields)
        files[graphs.ADVANCE] = to_onnx(Traced(policy, stepping.advance), picked, State._fields)
    if weights := policy.inheritable():
        files[WEIGHTS] = safetensors.torch.save(weights)
    return files


def check_export(
    policy: PolicyModule, files: dict[str, bytes], training_pool: TrainingPool
) -> float:
    """Return the share of queries for which ONNX Runtime and torch choose the same sequence."""
    rows, exported = training_pool.rows, graphs.open_policy(policy.spec, files)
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
