"""The rows of a training run as tensors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from shotpick import Example, Template
from shotpick.arrays import Floats
from shotpick.encoders import Encoder
from shotpick.keying import example_features
from shotpick.progress import Progress
from shotpick.tokens import TokenCounter
from shotpick.values import as_text
from shotpick_training.agreement import Agreement
from shotpick_training.split import Split


class Rows:
    """Pool, practice and gate rows in one numbering, the pool first."""

    def __init__(
        self,
        split: Split,
        kind: str,
        template: Template,
        counter: TokenCounter,
        device: torch.device,
    ) -> None:
        self.examples: list[Example] = [*split.pool, *split.practice, *split.gate]
        self.template, self.device, self.size = template, device, len(split.pool)
        sizes = [len(split.pool), len(split.practice), len(split.gate)]
        parts: tuple[Tensor, ...] = torch.arange(sum(sizes), device=device).split(sizes)
        self.pool, self.practice, self.gate = parts
        self.agreement = Agreement(self.examples, kind, device)
        self.features = torch.from_numpy(example_features(self.examples)).to(device)
        tokens = counter.count([template.demonstration(e) for e in self.examples])
        self.tokens = torch.tensor(tokens, device=device)
        asks = [e.question_print for e in self.examples]
        self.asks = torch.tensor(asks, device=device)
        contents = [e.content_print for e in self.examples]
        self.contents = torch.tensor(contents, device=device)

    def same_question(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Which candidates, (n) or (queries, n), equal their query and so may not be shown."""
        return self.asks[queries][:, None] == self.asks[candidates]


@dataclass(frozen=True)
class Embedded:
    """Every row's input and output, through one encoder."""

    inputs: Tensor
    outputs: Tensor


def embed(rows: Rows, encoder: Encoder, progress: Progress) -> Embedded:
    inputs = [rows.template.embedded(e.input, e.image) for e in rows.examples]
    outputs = [as_text(example.output) for example in rows.examples]
    size = min(512, encoder.chunk)

    def vectors(items: list[str], encode: Callable[[list[str]], Floats]) -> Tensor:
        unique, parts = sorted(set(items), key=lambda item: (len(item), item)), []
        for start in range(0, len(unique), size):
            parts.append(encode(unique[start : start + size]))
            advance(len(parts[-1]))
        place = {item: row for row, item in enumerate(unique)}
        found = np.concatenate(parts)[[place[item] for item in items]]
        return torch.from_numpy(found).to(rows.device)

    with progress.stage("Embedding examples", len({*inputs}) + len({*outputs})) as advance:
        return Embedded(vectors(inputs, encoder.encode), vectors(outputs, encoder.encode_outputs))
