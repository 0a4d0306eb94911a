"""The default policy's `start` and `advance` with all linear steps multiplied out, for export.

These graphs are so small that ONNX Runtime's time goes by the number of operations.
"""

import torch
from torch import Tensor, nn

from shotpick_training.module import Step
from shotpick_training.policy import NEVER, ROW, AutoSelectPolicy

_KEY = 2 * ROW


def _linear(*parts: tuple[Tensor, Tensor]) -> nn.Linear:
    """One layer whose output is that of several, given as weights and biases, side by side."""
    weight, bias = (torch.cat(column) for column in zip(*parts, strict=True))
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
    return layer


def _padded(weight: Tensor, *, left: int = 0, right: int = 0, below: int = 0) -> Tensor:
    return nn.functional.pad(weight, (left, right, 0, below))


class FoldedPolicy(nn.Module):
    @torch.no_grad()
    def __init__(self, policy: AutoSelectPolicy) -> None:
        super().__init__()
        self._shots, self._width = policy.shots, policy.cell.hidden_size
        self.begin, self.gate = policy.begin, policy.gate
        self._fold_aim(policy)
        self._fold_cell(policy.cell)
        self._fold_steering(policy)

    def _fold_aim(self, policy: AutoSelectPolicy) -> None:
        aim = policy.aim
        first, last = aim.output_deep[0], aim.output_deep[3]
        assert isinstance(first, nn.Linear)
        assert isinstance(last, nn.Linear)
        scale = aim.output_weight
        parts = [
            (aim.input_key.weight + aim.input_shift.weight, aim.input_shift.bias),
            (
                _padded(scale * aim.output_linear.weight, below=1),
                nn.functional.pad(scale * (aim.output_linear.bias + 0.2 * last.bias), (0, 1)),
            ),
            (5 * first.weight, first.bias),
        ]
        self.read = _linear(*((weight, bias - weight @ aim.centre) for weight, bias in parts))
        self.deep = _padded(0.2 * scale * last.weight, below=1).T.contiguous()

    def _fold_cell(self, cell: nn.GRUCell) -> None:
        """The outputs: the reset and update gates, and the candidate's two halves."""
        width = self._width
        given = _padded(cell.weight_ih, right=width).split(2 * width)
        held = _padded(cell.weight_hh, left=cell.input_size).split(2 * width)
        given_bias, held_bias = cell.bias_ih.split(2 * width), cell.bias_hh.split(2 * width)
        self.cell = _linear(
            (given[0] + held[0], given_bias[0] + held_bias[0]),
            (given[1], given_bias[1]),
            (held[1], held_bias[1]),
        )
        self.row_sums = torch.eye(2).repeat_interleave(ROW, 0)

    def _fold_steering(self, policy: AutoSelectPolicy) -> None:
        """From the GRU's state and the step: a factor for the aim, one for the picks, an offset."""
        shots, width = self._shots, self._width
        mix, mix_bias = torch.cat([policy.mix.weight, policy.step_mix.T], 1), policy.mix.bias
        spread = torch.zeros(3, _KEY, len(mix))
        spread[0, :ROW, 0] = spread[0, ROW:-1, 1] = spread[2, -1, 4] = 1
        spread[1, :ROW, 2] = spread[1, ROW:-1, 3] = 0.2
        shift = torch.cat([policy.shift.weight, policy.step_shift.T], 1)
        on_aim = (spread[0] @ mix, spread[0] @ mix_bias + 1)
        on_picks = (spread[1] @ mix, spread[1] @ mix_bias)
        offset = (spread[2] @ mix + shift, spread[2] @ mix_bias)
        stop = (_padded(policy.step_stop.T, left=width), torch.zeros(1))
        self.steer = _linear(on_aim, on_picks, offset, stop)
        constants = torch.cat([torch.zeros(_KEY), torch.eye(shots)[0], torch.tensor([NEVER])])
        self.steer_first = _linear(
            *((weight[:, :width], bias + weight[:, width]) for weight, bias in (on_aim, offset)),
            (torch.zeros(len(constants), width), constants),
        )
        self.next_step = torch.eye(shots)[torch.arange(1, shots + 1).clamp_max(shots - 1)]

    def start(self, queries: Tensor) -> Step:
        question, answer, deep = self.read(queries).split([ROW, ROW, len(self.deep)], 1)
        question = question / (question.norm(dim=1, keepdim=True) + 1e-12)
        aim = torch.cat([question, answer + deep.relu() @ self.deep], 1)
        hidden = self.begin(aim).tanh()
        sizes = [_KEY, _KEY, _KEY, self._shots, 1]
        factor, offset, total, step, stop = self.steer_first(hidden).split(sizes, 1)
        return factor * aim + offset, stop.reshape(-1), torch.cat([aim, total, hidden, step], 1)

    def advance(self, previous: Tensor, picked: Tensor) -> Step:
        width = self._width
        aim, total, hidden, step = previous.split([_KEY, _KEY, width, self._shots], 1)
        inputs = torch.cat([picked, (aim * picked) @ self.row_sums, hidden], 1)
        reset, update, given, held = self.cell(inputs).split([width] * 4, 1)
        candidate = (given + reset.sigmoid() * held).tanh()
        hidden = candidate + update.sigmoid() * (hidden - candidate)
        state, total = torch.cat([hidden, step @ self.next_step], 1), total + picked
        on_aim, on_picks, offset, stop = self.steer(state).split([_KEY, _KEY, _KEY, 1], 1)
        memory = torch.cat([aim, total, state], 1)
        stop = (self.gate(memory) + stop).reshape(-1)
        return on_aim * aim + on_picks * total + offset, stop, memory
