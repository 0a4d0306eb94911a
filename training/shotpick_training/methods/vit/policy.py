"""AutoSelect's policy: a ViT over matrices of token embeddings (section 4.1 and Appendix B)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad, scaled_dot_product_attention

from shotpick.selecting.policy import PolicySpec
from shotpick_training.methods.context import ContextPolicy
from shotpick_training.policies.base import zeroed

PATCH = 32
NORM = 2.0
"""Of every matrix. Raw ones lie so far apart that Eq. 4 would only ever pick the shortest."""
CANDIDATES = 128
FINAL_GAMMA = 1.0
PULL = 30.0
"""The norm of the query in the output, for a start at which its nearest keys win the draw."""

_BLOCKS, _HEADS, _HEAD_WIDTH, _MLP = 4, 6, 64, 512
_WIDTH = _HEADS * _HEAD_WIDTH


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH, bias=False))
        self.out = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _MLP), nn.GELU(), nn.Linear(_MLP, _WIDTH)
        )

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        heads = self.qkv(x).reshape(-1, x.shape[1], 3, _HEADS, _HEAD_WIDTH).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(heads[0], heads[1], heads[2], visible)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        result: Tensor = x + self.mlp(x)
        return result


class VitPolicy(ContextPolicy):
    """AutoSelect's vision transformer, which reads texts as matrices of token vectors."""

    eos: Tensor

    def __init__(self, length: int, width: int, shots: int, pull: float = 0.0) -> None:
        super().__init__(length * width, shots)
        self._pull = pull
        # The loop's score is 1 - d^2 / 2, so Eq. 4's exp(-gamma d^2) has this temperature.
        self.spec = PolicySpec(
            "autoselect-vit", (length, width), candidates=CANDIDATES, temperature=0.5 / FINAL_GAMMA
        )
        self._grid = length // PATCH, width // PATCH
        self._patches = self._grid[0] * self._grid[1]
        self.embed = nn.Sequential(
            nn.LayerNorm(PATCH**2), nn.Linear(PATCH**2, _WIDTH), nn.LayerNorm(_WIDTH)
        )
        self.places = nn.Parameter(torch.randn((1 + self.slots) * self._patches, _WIDTH))
        self.blocks = nn.ModuleList(_Block() for _ in range(_BLOCKS))
        self.head = nn.Sequential(nn.LayerNorm(_WIDTH), zeroed(nn.Linear(_WIDTH, PATCH**2)))
        self.register_buffer("eos", torch.zeros(self.dimension))

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        """Return an example's matrix: its input in the first rows, and its output in the last.

        So examples with one answer have it in the same place. If both do not fit, the input gives
        way, down to half of the rows.
        """
        length, width = self.spec.key_shape
        question, answer = (part.reshape(-1, length, width) for part in (inputs, outputs))
        n, m = ((part.abs().sum(2) > 0).sum(1, keepdim=True) for part in (question, answer))
        start = torch.maximum(length - m, n.clamp(max=length // 2))
        rows = torch.arange(length, device=inputs.device) - start
        moved = answer.gather(1, rows.clamp(min=0)[..., None].expand(-1, -1, width))
        return NORM * normalize(torch.where(rows[..., None] < 0, question, moved).flatten(1))

    def forward(self, queries: Tensor, held: Tensor) -> Tensor:
        """Eq. 12 for every prefix at once, as (B, 1 + picks, D): no matrix sees a later one."""
        (down, across), count = self._grid, 1 + held.shape[1]
        matrices = torch.cat([NORM * normalize(queries)[:, None], held], 1)
        patches = matrices.reshape(-1, count * down, PATCH, across, PATCH).transpose(2, 3)
        x = self.embed(patches.reshape(-1, count * self._patches, PATCH**2))
        x = x + self.places[: count * self._patches]
        matrix = torch.arange(count * self._patches, device=x.device) // self._patches
        for block in self.blocks:
            x = block(x, matrix[:, None] >= matrix)
        z: Tensor = self.head(x).reshape(-1, count * down, across, PATCH, PATCH).transpose(2, 3)
        z = z.float().reshape(-1, count, self.dimension)
        # What the query alone asks for holds at every step, and each pick adds a change to it.
        return z[:, :1] + pad(z[:, 1:], (0, 0, 1, 0)) + self._pull * normalize(queries)[:, None]

    def decide(self, queries: Tensor, held: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        last = torch.arange(1 + self.slots, device=count.device) == count
        z = (self(queries, held) * last[..., None]).sum(1)
        return z, 1 - (z - self.eos).square().sum(1) / 2
