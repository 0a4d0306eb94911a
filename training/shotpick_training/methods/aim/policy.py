"""The aiming policy, in torch.

A key has two rows: the example's input, and its output. From the query alone, the
policy *aims* at similar inputs and at the output that it expects. That gives the shortlist and the
belief, and the mixture then takes the steps.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from shotpick.selecting.policy import PolicySpec
from shotpick.selecting.words import MAX_CUES
from shotpick_training.data.rows import Embedded, TrainingRows
from shotpick_training.methods.aim.network import DEEP, GAMMA, ROW, Aim
from shotpick_training.policies.shortlisting import (
    Believer,
    Mixture,
    Reading,
    Representatives,
    ShortlistingModule,
    flags,
    is_familiar,
)

_KEY = 2 * ROW
_MOST_OUTPUTS = 1024
_SAME_OUTPUT = 0.98  # An encoder in another precision gives this much.
_SURPRISING = math.log(0.02)  # An example whose own output seems less likely is unfamiliar.
_MARK, _WANTED = 4.0, 8.0  # A representative's last column, and a target's that asks for one.
_DECISIVE = 300.0  # Scales what an example is worth, less its cost, into a logit.


class AimingPolicy(ShortlistingModule):
    """The policy for labels, choices, numbers and images.

    A key is the aim's, with flags in place of the length. Memory holds the aim.
    """

    spec = PolicySpec(
        "autoselect", (_KEY,), "inner_product", order="reversed", candidates=20, targets=2
    )
    known: Tensor
    """The output rows of the pool's distinct outputs."""

    def __init__(
        self, aim: Aim, rows: TrainingRows, vectors: Embedded, shots: int, *, labels: bool
    ) -> None:
        """Build the policy around an aim that was trained on these rows."""
        super().__init__(len(aim.centre))
        self.aim, self._labels, self._shots = aim.eval().requires_grad_(False), labels, shots
        self.features = aim.features
        outputs = rows.agreement.output_ids[rows.pool]
        firsts = np.unique(outputs.cpu(), return_index=True)[1][:_MOST_OUTPUTS].tolist()
        keys = aim.keys(vectors.inputs[firsts], vectors.outputs[firsts], rows.features[firsts])
        self.register_buffer("known", keys[:, ROW:-1].clone())
        self.representatives = Representatives(vectors.inputs[rows.pool], outputs * labels)
        self._scale = 2 * GAMMA / float(aim.output_weight)
        self.believer, self.mixture = Believer([0.6, 3.0, -0.5]), self._mixture()

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        keys, queries = self.aim.keys(inputs, outputs, features), inputs
        if len(self.aim.cues):
            queries = torch.cat([inputs, features[:, -MAX_CUES:]], 1)
        answer, expected = keys[:, ROW:-1], self._scale * self.aim(queries)[:, ROW:-1]
        odds = (expected * answer).sum(1) - (expected @ self.known.T).logsumexp(1)
        familiar = ((answer @ self.known.T).amax(1) > _SAME_OUTPUT) & (odds > _SURPRISING)
        last = flags(self.representatives(inputs), familiar.float()[:, None], _MARK)
        return torch.cat([keys[:, :-1], last], 1)

    def read(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Look for similar inputs, and for the aim: among labels, one example of each."""
        aim = self.aim(queries)
        return self.targets(aim), aim

    def targets(self, aim: Tensor) -> Tensor:
        """Turn the aim into the two search targets. This is affine."""
        similar, wanted = pad(aim[:, :ROW], (0, ROW)), _WANTED * self._labels
        return torch.cat([similar, pad(aim[:, :-1], (0, 1), value=wanted)], 1)

    def describe(self, memory: Tensor, described: Tensor, answers: Tensor) -> Reading:
        of_output = self._scale * (torch.arange(_KEY, device=memory.device) >= ROW).float()
        aims, keys = torch.stack([0 * of_output + 1, of_output]), described.transpose(1, 2)
        closeness, odds = (memory[:, None] * aims @ keys).split([1, 1], 1)
        closeness = closeness - closeness.amax(2, keepdim=True)
        return Reading(closeness, odds, is_familiar(keys[:, -1:]), keys, answers)

    def habits(self, token_cost: float) -> dict[str, Mixture]:
        hedge = {"odds": 2.0, "rank": 2.0, "repeat": -11.0, "length": -0.3}
        worth = {"length": _DECISIVE * token_cost, "new answer": -_DECISIVE}
        own = {"aim": self._mixture().set([{"aim": 2 * GAMMA}])}
        if self._labels:
            own = {
                "hedge": self._mixture().set([hedge], worth),
                "guess": self._mixture().set([{"odds": 3.0, "rank": 3.0}]),
                "contrast": self._mixture().set([{"odds": -0.5, "nearness": 1.0}]),
            }
        return own | {
            "nearest": self._mixture().set([{"nearness": 6.0}]),
            "any": self._mixture().set([{"nearness": 0.1}]),
        }

    def _mixture(self) -> Mixture:
        return Mixture(["aim"], [], _KEY, self._shots).to(self.known.device)

    def affine_stages(self) -> dict[str, int]:
        return {
            "aim.read": self.dimension,
            "aim.spell": ROW - 1,
            "aim.finish": DEEP,
            "targets": _KEY,
        }

    def inheritable(self) -> dict[str, Tensor]:
        """Keep the aim and the mixture. What words mean is learned anew from each pool."""
        kept = {n: w for n, w in self.state_dict().items() if n.startswith(("aim.", "mixture."))}
        return {n: w for n, w in kept.items() if n not in ("aim.words", "aim.cues")}
