"""A policy with each of its affine stages multiplied out into one layer, for export.

The graphs are so small that ONNX Runtime's time goes by the number of operations.
"""

import copy

import torch
from torch import Tensor, nn

from shotpick_training.policies.shortlisting import ShortlistingModule


class FoldedPolicy(nn.Module):
    """A copy of a policy in which each affine stage is one linear layer.

    Runs the policy's own code. A layer is read off its stage's values at 0 and on each axis.
    """

    @torch.no_grad()
    def __init__(self, policy: ShortlistingModule) -> None:
        super().__init__()
        self.policy, self.layers = copy.deepcopy(policy).eval(), nn.ModuleList()
        precise = copy.deepcopy(self.policy).double()
        for path, width in policy.affine_stages().items():
            owner, _, name = path.rpartition(".")
            points = torch.cat([torch.zeros(1, width), torch.eye(width)]).double()
            values = getattr(precise.get_submodule(owner), name)(points)
            layer = nn.Linear(width, values.shape[1], device="meta")
            layer.weight = nn.Parameter((values[1:] - values[0]).T.float().contiguous())
            layer.bias = nn.Parameter(values[0].float())
            self.layers.append(layer)
            vars(self.policy.get_submodule(owner))[name] = layer

    def read(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy.read(queries)
