"""The rows of a training run as tensors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from shotpick import Example, Template
from shotpick.encoders import Encoder
from shotpick.model import texts_of
from shotpick.progress import Progress
from shotpick.prompts.embedding import embedded_example
from shotpick.prompts.tokens import TokenCounter
from shotpick.runtime.arrays import Floats
from shotpick.selecting.features import PlainFeatures
from shotpick_training.data.output_similarity import OutputSimilarity
from shotpick_training.data.split import Split


class TrainingRows:
    """Pool, practice and validation rows in one numbering, the pool first."""

    def __init__(
        self,
        split: Split,
        kind: str,
        template: Template,
        counter: TokenCounter,
        device: torch.device,
    ) -> None:
        self.examples: list[Example] = [*split.pool, *split.practice, *split.validation]
        self.template, self.device, self.size = template, device, len(split.pool)
        sizes = [len(split.pool), len(split.practice), len(split.validation)]
        parts: tuple[Tensor, ...] = torch.arange(sum(sizes), device=device).split(sizes)
        self.pool, self.practice, self.validation = parts
        self.agreement = OutputSimilarity(self.examples, kind, device)
        self.texts = texts_of(template, self.examples)
        self.features = torch.from_numpy(PlainFeatures().of_examples(self.examples)).to(device)
        tokens = counter.count([template.demonstration(e) for e in self.examples])
        self.tokens = torch.tensor(tokens, device=device)
        asks = [e.question_hash for e in self.examples]
        self.asks = torch.tensor(asks, device=device)
        contents = [e.content_hash for e in self.examples]
        self.contents = torch.tensor(contents, device=device)

    def blocked(self, queries: Tensor, candidates: Tensor, shown: Tensor | None = None) -> Tensor:
        """Mark the candidates, (n) or (queries, n), that the loop's rules forbid.

        Those ask their query's own question, or look like a row of `shown` (queries, picks).
        """
        own = self.asks[queries][:, None] == self.asks[candidates]
        return own if shown is None else own | self.repeats(shown, candidates).any(-2)

    def repeats(self, shown: Tensor, candidates: Tensor) -> Tensor:
        """Mark which picks and candidates look the same, as (..., picks, n).

        A pick of -1 is none.
        """
        same = self.contents[shown][..., None] == self.contents[candidates][..., None, :]
        return same & (shown >= 0)[..., None]


@dataclass(frozen=True)
class Embedded:
    """Every row's input and output, through one encoder."""

    inputs: Tensor
    outputs: Tensor


def embed(
    rows: TrainingRows, encoder: Encoder, progress: Progress, *, with_outputs: bool = True
) -> Embedded:
    """Embed the rows. Without `with_outputs`, every output gets the vector of an empty text."""
    inputs = [embedded_example(rows.template, e) for e in rows.examples]
    outputs = rows.texts[1] if with_outputs else [""] * len(inputs)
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
