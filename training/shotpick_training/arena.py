"""A policy at work on the training pool, through the same loop that serves it."""

from collections.abc import Callable

import torch
from torch import Tensor

from shotpick import Request
from shotpick.arrays import Floats
from shotpick.loop import run_loop
from shotpick.policy import Policy, State
from shotpick.pool import Pool, Segment
from shotpick_training.corpus import Embedded, Rows
from shotpick_training.judge import Trial
from shotpick_training.policy import AutoSelectPolicy, Step


class TorchPolicy:
    """Lets the loop run a policy that has not been exported."""

    def __init__(self, module: AutoSelectPolicy) -> None:
        self.spec = module.spec
        self._module = module
        self._device = next(module.parameters()).device

    @torch.no_grad()
    def keys(self, inputs: Floats, outputs: Floats, features: Floats) -> Floats:
        return self._module.keys(*self._tensors(inputs, outputs, features)).cpu().numpy()

    def start(self, queries: Floats) -> State:
        return self._step(self._module.start, queries)

    def advance(self, memory: Floats, picked: Floats) -> State:
        return self._step(self._module.advance, memory, picked)

    @torch.no_grad()
    def _step(self, method: Callable[..., Step], *arrays: Floats) -> State:
        return State(*(part.cpu().numpy() for part in method(*self._tensors(*arrays))))

    def _tensors(self, *arrays: Floats) -> list[Tensor]:
        return [torch.from_numpy(array).to(self._device) for array in arrays]


class Arena:
    """The pool under one set of keys.

    A *sequence* is a row of pool rows in the order picked, padded with -1. The default policy
    and kNN both show the first pick last.
    """

    def __init__(self, rows: Rows, vectors: Embedded, policy: Policy, shots: int) -> None:
        self.rows, self.vectors, self.shots = rows, vectors, shots
        parts = (vectors.inputs, vectors.outputs, rows.features)
        keys = policy.keys(*(part[: rows.size].cpu().numpy() for part in parts))
        self.keys = torch.from_numpy(keys).to(rows.device)
        segment = Segment.of(rows.examples[: rows.size], keys, rows.tokens[: rows.size].tolist())
        self._pool = Pool(segment, policy.spec.metric)

    def select(self, policy: Policy, queries: Tensor) -> Tensor:
        """The sequences that serving would give, with each query excluded from its own."""
        asked = [self.rows.examples[row] for row in queries.tolist()]
        requests = [Request.about(example) for example in asked]
        vectors = self.vectors.inputs[queries].cpu().numpy()
        episodes = run_loop(policy, self._pool, vectors, requests, self.shots)
        picks = [[row for row, _ in episode.picks] for episode in episodes]
        padded = [rows + [-1] * (self.shots - len(rows)) for rows in picks]
        return torch.tensor(padded, device=self.rows.device)

    def trials(self, queries: Tensor, sequences: Tensor) -> list[Trial]:
        examples = self.rows.examples
        return [
            (examples[query], [examples[row] for row in reversed(sequence) if row >= 0])
            for query, sequence in zip(queries.tolist(), sequences.tolist(), strict=True)
        ]

    def length(self, sequences: Tensor) -> Tensor:
        """Each sequence's tokens, in examples of average length."""
        tokens = self.rows.tokens.float()
        return (tokens[sequences] * (sequences >= 0)).sum(-1) / tokens[: self.rows.size].mean()
