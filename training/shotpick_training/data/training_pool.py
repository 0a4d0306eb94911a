"""A policy at work on the training pool, through the same loop that serves it."""

import torch
from torch import Tensor

from shotpick import Request
from shotpick.pool import Pool, Segment
from shotpick.pool.segment import OUTPUT
from shotpick.selecting.loop import run_loop
from shotpick.selecting.policy import Policy
from shotpick_training.data.rows import Embedded, TrainingRows
from shotpick_training.scoring.scorer import Trial


class TrainingPool:
    """The training pool as one policy indexes it, for that policy to select from.

    A *sequence* is a row of pool rows in the order picked, padded with -1.
    """

    def __init__(self, rows: TrainingRows, vectors: Embedded, policy: Policy, shots: int) -> None:
        self.rows, self.vectors, self.shots = rows, vectors, shots
        self._order = -1 if policy.spec.order == "reversed" else 1
        features = policy.features.of_examples(rows.examples, rows.texts[0])
        queries = policy.features.as_queries(vectors.inputs.cpu().numpy(), features)
        self.features, self.queries = (
            torch.from_numpy(a).to(rows.device) for a in (features, queries)
        )
        parts = (vectors.inputs, vectors.outputs, self.features)
        keys = policy.keys(*(part[: rows.size].cpu().numpy() for part in parts))
        self.keys = torch.from_numpy(keys).to(rows.device)
        sparse = features[: rows.size] if policy.features.stored else None
        tokens = rows.tokens[: rows.size].tolist()
        inputs, group = vectors.inputs[: rows.size].cpu().numpy(), rows.template.output_group
        segment = Segment.of(rows.examples[: rows.size], keys, tokens, inputs, sparse, group)
        self.answers = torch.from_numpy(segment.facts[OUTPUT]).to(rows.device)
        self._pool = Pool(segment, policy.spec.metric)

    def select(self, policy: Policy, queries: Tensor) -> Tensor:
        """Return the sequences that serving would give, with each query excluded from its own."""
        picks = [[row for row, _ in scored] for scored in self.scored_picks(policy, queries)]
        padded = [rows + [-1] * (self.shots - len(rows)) for rows in picks]
        return torch.tensor(padded, device=self.rows.device)

    def scored_picks(self, policy: Policy, queries: Tensor) -> list[list[tuple[int, float]]]:
        requests = [Request.about(self.rows.examples[row]) for row in queries.tolist()]
        vectors = self.queries[queries].cpu().numpy()
        return [
            state.picks for state in run_loop(policy, self._pool, vectors, requests, self.shots)
        ]

    def trials(self, queries: Tensor, sequences: Tensor) -> list[Trial]:
        examples = self.rows.examples
        return [
            (examples[query], [examples[row] for row in sequence[:: self._order] if row >= 0])
            for query, sequence in zip(queries.tolist(), sequences.tolist(), strict=True)
        ]

    def length(self, sequences: Tensor) -> Tensor:
        """Return each sequence's tokens, in examples of average length."""
        tokens = self.rows.tokens.float()
        return (tokens[sequences] * (sequences >= 0)).sum(-1) / tokens[: self.rows.size].mean()
