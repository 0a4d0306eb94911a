"""How much two examples' outputs agree, from 0 to 1, with no LLM."""

import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from shotpick import Example
from shotpick.values import as_number, as_text
from shotpick_training.scoring.metrics import WORD

_BUCKETS = 512


class OutputSimilarity:
    """Scores how much two outputs agree: by their label, their number, or their words."""

    def __init__(self, examples: Sequence[Example], kind: str, device: torch.device) -> None:
        self._kind = kind
        numbering: dict[str, int] = {}
        ids = [numbering.setdefault(as_text(e.output), len(numbering)) for e in examples]
        self.output_ids = torch.tensor(ids, device=device)
        if kind == "number":
            numbers = torch.tensor([as_number(e.output) for e in examples], dtype=torch.float64)
            numbers = (numbers - numbers.mean()) / numbers.std().clamp_min(1e-12)
            self._values = numbers.float().to(device)
        elif kind != "label":
            self._values = _bags(examples).to(device)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """Score rows `a` (..., m) against rows `b` (..., n), as (..., m, n)."""
        if self._kind == "label":
            return (self.output_ids[a][..., None] == self.output_ids[b][..., None, :]).float()
        if self._kind == "number":
            return torch.exp(-(self._values[a][..., None] - self._values[b][..., None, :]).abs())
        return self._values[a] @ self._values[b].transpose(-1, -2)


def _bags(examples: Sequence[Example]) -> Tensor:
    """Hash each output's n-grams. Words that are mostly copied from the input become one mark."""
    outputs = [WORD.findall(as_text(e.output).casefold()) for e in examples]
    seen: Counter[str] = Counter()
    copied: Counter[str] = Counter()
    for example, words in zip(examples, outputs, strict=True):
        seen.update(set(words))
        copied.update(set(words) & set(WORD.findall(as_text(example.input).casefold())))
    bags = torch.zeros(len(examples), _BUCKETS)
    for row, words in enumerate(outputs):
        pattern = ["*" if copied[word] >= 0.9 * seen[word] else word for word in words]
        grams = [*pattern, *map(" ".join, pairwise(["^", *pattern, "$"]))]
        bags[row, [zlib.crc32(gram.encode()) % _BUCKETS for gram in grams]] = 1
    return torch.nn.functional.normalize(bags, dim=1)
