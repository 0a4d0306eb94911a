"""The default policy, in torch.

A key has two rows: the example's input, and its output with its length. The policy first *aims*:
from the query alone, it points at similar inputs and at the output that it expects. Then it
*steers*: a GRU over the picks so far re-weights and shifts that aim, and drives the stop gate.
The warm start trains the aim, and LLM feedback trains the steering, which starts at zero.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from shotpick.policy import PolicySpec
from shotpick_training.module import PolicyModule, Step, zeroed

ROW = 64
GAMMA = 10.0
"""Eq. 4's inverse temperature. Only training samples; serving takes the nearest key."""

_WIDTH = 48
_MIXES = 5  # The aim's two rows, the picks' two rows, and the wanted length.
NEVER = -4.0


def logits(targets: Tensor, keys: Tensor) -> Tensor:
    """Eq. 4 for targets (..., m, d) and keys (..., n, d), less a constant for each target."""
    closeness = 2 * targets @ keys.transpose(-1, -2) - keys.square().sum(-1)[..., None, :]
    return GAMMA * closeness


class Aim(nn.Module):
    """Keys, and the target that a query alone suggests."""

    centre: Tensor
    feature_mean: Tensor
    feature_scale: Tensor
    output_weight: Tensor

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.input_key = nn.Linear(dimension, ROW, bias=False)
        self.output_key = nn.Linear(dimension, ROW - 1)
        self.number_key = nn.Linear(1, ROW - 1, bias=False)
        self.input_shift = zeroed(nn.Linear(dimension, ROW))
        self.output_linear = zeroed(nn.Linear(dimension, ROW - 1))
        self.output_deep = nn.Sequential(
            nn.Linear(dimension, 256), nn.ReLU(), nn.Dropout(0.3), zeroed(nn.Linear(256, ROW - 1))
        )
        self.dropout = nn.Dropout(0.2)
        self.register_buffer("centre", torch.zeros(dimension))
        self.register_buffer("feature_mean", torch.zeros(2))
        self.register_buffer("feature_scale", torch.ones(2))
        self.register_buffer("output_weight", torch.ones(1))

    @torch.no_grad()
    def start_as_knn(self, inputs: Tensor, outputs: Tensor) -> None:
        """Project on the principal axes, so that the nearest key is near the nearest neighbour."""
        self.centre.copy_(inputs.mean(0))
        self.input_key.weight.copy_(_principal_axes(inputs - self.centre, ROW))
        distinct = outputs.unique(dim=0)
        axes = _principal_axes(distinct - distinct.mean(0), ROW - 1)
        self.output_key.weight.copy_(axes)
        self.output_key.bias.copy_(-axes @ distinct.mean(0) + 1e-3)

    @torch.no_grad()
    def scale_features(self, features: Tensor, *, numeric: bool) -> None:
        self.feature_mean.copy_(features.mean(0))
        self.feature_scale.copy_(1 / features.std(0).clamp_min(1e-3))
        self.feature_scale[1] *= numeric

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        scaled = ((features - self.feature_mean) * self.feature_scale).clamp(-4, 4)
        answer = self.output_key(outputs) + 0.2 * self.number_key(scaled[:, 1:])
        question = self.input_key(inputs - self.centre)
        return torch.cat([normalize(question), normalize(answer), 0.05 * scaled[:, :1]], 1)

    def forward(self, queries: Tensor) -> Tensor:
        centred = queries - self.centre
        question = normalize(self.input_key(centred) + self.input_shift(centred))
        noisy = self.dropout(centred)
        answer = self.output_linear(noisy) + 0.2 * self.output_deep(5 * noisy)
        return torch.cat([question, self.output_weight * answer, 0 * question[:, :1]], 1)


def _principal_axes(centred: Tensor, count: int) -> Tensor:
    _, vectors = torch.linalg.eigh((centred.T @ centred).double())
    axes = vectors.flip(1).T[:count].float()
    return nn.functional.pad(axes, (0, 0, 0, count - len(axes)))


class AutoSelectPolicy(PolicyModule):
    """Memory holds the aim, the sum of the picked keys, the GRU's state and the step."""

    spec = PolicySpec("autoselect", (2, ROW), order="reversed")

    def __init__(self, dimension: int, shots: int) -> None:
        super().__init__()
        self.dimension, self.shots = dimension, shots
        self.aim = Aim(dimension)
        self.begin = nn.Linear(2 * ROW, _WIDTH)
        self.cell = nn.GRUCell(2 * ROW + 2, _WIDTH)
        self.mix = zeroed(nn.Linear(_WIDTH, _MIXES))
        self.shift = zeroed(nn.Linear(_WIDTH, 2 * ROW, bias=False))
        self.step_mix = nn.Parameter(torch.zeros(shots, _MIXES))
        self.step_shift = nn.Parameter(torch.zeros(shots, 2 * ROW))
        self.gate = nn.Sequential(
            nn.Linear(4 * ROW + _WIDTH + shots, 32), nn.Tanh(), zeroed(nn.Linear(32, 1))
        )
        self.step_stop = nn.Parameter(torch.full((shots, 1), NEVER))

    @torch.no_grad()
    def inherit(self, weights: dict[str, Tensor]) -> None:
        """Take over another policy's weights. Steps that it never had copy its last one."""
        known = len(weights["step_mix"])
        steps = torch.arange(self.shots).clamp_max(known - 1)
        fitted = {name: w[steps] if name.startswith("step_") else w for name, w in weights.items()}
        general, by_step = weights["gate.0.weight"].split([4 * ROW + _WIDTH, known], 1)
        self.load_state_dict(fitted | {"gate.0.weight": torch.cat([general, by_step[:, steps]], 1)})

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        return self.aim.keys(inputs, outputs, features)

    def start(self, queries: Tensor) -> Step:
        aim = self.aim(queries)
        hidden = torch.tanh(self.begin(aim))
        first = 0 * aim[:, :1] + (torch.arange(self.shots, device=aim.device) == 0)
        target, stop, memory = self._step(aim, 0 * aim, hidden, first)
        return target, 0 * stop + NEVER, memory  # Training never tries an empty prompt.

    def advance(self, previous: Tensor, picked: Tensor) -> Step:
        aim, total, hidden, step = previous.split([2 * ROW, 2 * ROW, _WIDTH, self.shots], 1)
        fit = (aim * picked).reshape(-1, 2, ROW).sum(2)
        hidden = self.cell(torch.cat([picked, fit], 1), hidden)
        # Past the trained length, the last step's parameters go on serving.
        moved = torch.cat([0 * step[:, :1], step], 1)
        step = torch.cat([moved[:, : self.shots - 1], moved[:, -2:].sum(1, keepdim=True)], 1)
        return self._step(aim, total + picked, hidden, step)

    def stop_logit(self, memory: Tensor) -> Tensor:
        logit: Tensor = self.gate(memory.detach()) + memory[..., -self.shots :] @ self.step_stop
        return logit[..., 0]

    def _step(self, aim: Tensor, total: Tensor, hidden: Tensor, step: Tensor) -> Step:
        mix = (step @ self.step_mix + self.mix(hidden)).split(1, 1)
        question = (1 + mix[0]) * aim[:, :ROW] + 0.2 * mix[2] * total[:, :ROW]
        answer = (1 + mix[1]) * aim[:, ROW:-1] + 0.2 * mix[3] * total[:, ROW:-1]
        target = torch.cat([question, answer, mix[4]], 1)
        target = target + step @ self.step_shift + self.shift(hidden)
        memory = torch.cat([aim, total, hidden, step], 1)
        return target, self.stop_logit(memory), memory
