"""The aiming policy, in torch.

A key has two rows: the example's input, and its output with its length. The policy first *aims*:
from the query alone, it points at similar inputs and at the output that it expects. Then it
*steers*: a GRU over the picks so far re-weights and shifts that aim, and drives the stop gate.
The warm start trains the aim, and LLM feedback trains the steering, which starts at zero.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize, pad

from shotpick.selecting.policy import PolicySpec
from shotpick_training.policy import NEVER, PolicyModule, StateTensors, principal_axes, zeroed

ROW = 64
GAMMA = 10.0
"""Eq. 4's inverse temperature. Only training samples; serving takes the nearest key."""

_KEY = 2 * ROW
_WIDTH, _DEEP = 48, 256
_SMALL = 0.2  # Scales the terms that should start out weak and learn slowly.
_LENGTH_WEIGHT = 0.05
_MIXES = 5  # The aim's two rows, the picks' two rows, and the wanted length.
_MOST_UNROLLED = 8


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
            nn.Linear(dimension, _DEEP),
            nn.ReLU(),
            nn.Dropout(0.3),
            zeroed(nn.Linear(_DEEP, ROW - 1)),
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
        self.input_key.weight.copy_(principal_axes(inputs - self.centre, ROW))
        distinct = outputs.unique(dim=0)
        axes = principal_axes(distinct - distinct.mean(0), ROW - 1)
        self.output_key.weight.copy_(axes)
        self.output_key.bias.copy_(-axes @ distinct.mean(0) + 1e-3)

    @torch.no_grad()
    def scale_features(self, features: Tensor, *, numeric: bool) -> None:
        self.feature_mean.copy_(features.mean(0))
        self.feature_scale.copy_(1 / features.std(0).clamp_min(1e-3))
        self.feature_scale[1] *= numeric

    def keys(self, inputs: Tensor, outputs: Tensor, features: Tensor) -> Tensor:
        scaled = ((features - self.feature_mean) * self.feature_scale).clamp(-4, 4)
        answer = self.output_key(outputs) + _SMALL * self.number_key(scaled[:, 1:])
        question = self.input_key(inputs - self.centre)
        return torch.cat(
            [normalize(question), normalize(answer), _LENGTH_WEIGHT * scaled[:, :1]], 1
        )

    def forward(self, queries: Tensor) -> Tensor:
        question, answer, deep = self.read(queries).split([ROW, ROW, _DEEP], 1)
        question = question / (question.norm(dim=1, keepdim=True) + 1e-12)
        return torch.cat([question, answer + self.finish(deep.relu())], 1)

    def read(self, queries: Tensor) -> Tensor:
        """Affine: the input row, the output row's linear part, and its hidden layer."""
        centred = queries - self.centre
        noisy = self.dropout(centred)
        question = self.input_key(centred) + self.input_shift(centred)
        answer = pad(self.output_weight * self.output_linear(noisy), (0, 1))
        return torch.cat([question, answer, self.output_deep[0](noisy / _SMALL)], 1)

    def finish(self, deep: Tensor) -> Tensor:
        """Affine: what the hidden layer adds to the output row."""
        return pad(self.output_weight * _SMALL * self.output_deep[2:](deep), (0, 1))


class AimingPolicy(PolicyModule):
    """Memory holds the aim, the sum of the picked keys, the GRU's state and the step."""

    spec = PolicySpec("autoselect", (2, ROW), order="reversed")

    def __init__(self, dimension: int, shots: int) -> None:
        super().__init__()
        self.dimension, self.shots = dimension, shots
        self.unrolled_shots = min(shots, _MOST_UNROLLED)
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

    def start(self, queries: Tensor) -> StateTensors:
        aim = self.aim(queries)
        hidden = torch.tanh(self.begin(aim))
        on_aim, offset, total, step, stop = self.steer_first(hidden).split(
            [_KEY, _KEY, _KEY, self.shots, 1], 1
        )
        return on_aim * aim + offset, stop.reshape(-1), torch.cat([aim, total, hidden, step], 1)

    def advance(self, previous: Tensor, picked: Tensor) -> StateTensors:
        aim, total, hidden, step = previous.split([_KEY, _KEY, _WIDTH, self.shots], 1)
        gates = self.recur(torch.cat([picked, aim * picked, hidden, step], 1))
        reset, update, given, held, step = gates.split([*[_WIDTH] * 4, self.shots], 1)
        candidate = (given + reset.sigmoid() * held).tanh()
        state = torch.cat([candidate + update.sigmoid() * (hidden - candidate), step], 1)
        on_aim, on_picks, offset = self.steer(state).split([_KEY] * 3, 1)
        total = total + picked
        memory = torch.cat([aim, total, state], 1)
        return on_aim * aim + on_picks * total + offset, self.stop_logit(memory), memory

    def stop_logit(self, memory: Tensor) -> Tensor:
        logit: Tensor = self.gate(memory.detach()) + memory[..., -self.shots :] @ self.step_stop
        return logit.squeeze(-1)

    def recur(self, joined: Tensor) -> Tensor:
        """Affine: the GRU's two gates, the two halves of its candidate, and the next step."""
        picked, product, hidden, step = joined.split([_KEY, _KEY, _WIDTH, self.shots], 1)
        cell, fit = self.cell, product.reshape(-1, 2, ROW).sum(2)
        given = linear(torch.cat([picked, fit], 1), cell.weight_ih, cell.bias_ih).split(
            2 * _WIDTH, 1
        )
        held = linear(hidden, cell.weight_hh, cell.bias_hh).split(2 * _WIDTH, 1)
        # Past the trained length, the last step's parameters go on serving.
        moved = pad(step, (1, 0))
        following = [moved[:, : self.shots - 1], moved[:, -2:].sum(1, keepdim=True)]
        return torch.cat([given[0] + held[0], given[1], held[1], *following], 1)

    def steer(self, state: Tensor) -> Tensor:
        """Affine: a factor for the aim, a factor for the sum of the picks, and an offset."""
        hidden, step = state.split([_WIDTH, self.shots], 1)
        mix = step @ self.step_mix + self.mix(hidden)
        on_rows = torch.cat([1 + mix[:, :2], _SMALL * mix[:, 2:4]], 1).repeat_interleave(ROW, 1)
        not_length = torch.arange(1, 2 * _KEY + 1, device=state.device) % _KEY > 0
        offset = pad(mix[:, 4:], (_KEY - 1, 0)) + step @ self.step_shift + self.shift(hidden)
        return torch.cat([on_rows * not_length, offset], 1)

    def steer_first(self, hidden: Tensor) -> Tensor:
        """Affine: `steer` before any pick, and the constants that the first state holds."""
        first = pad(torch.ones_like(hidden[:, :1]), (0, self.shots - 1))
        on_aim, _, offset = self.steer(torch.cat([hidden, first], 1)).split([_KEY] * 3, 1)
        never = torch.full_like(hidden[:, :1], NEVER)  # Training never tries an empty prompt.
        return torch.cat([on_aim, offset, torch.zeros_like(offset), first, never], 1)

    def affine_stages(self) -> dict[str, int]:
        return {
            "aim.read": self.dimension,
            "aim.finish": _DEEP,
            "recur": 2 * _KEY + _WIDTH + self.shots,
            "steer": _WIDTH + self.shots,
            "steer_first": _WIDTH,
        }

    def inheritable(self) -> dict[str, Tensor]:
        return self.state_dict()
