"""Scoring many answers in one forward pass, with the prompt and shared prefixes run once."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

END = -1
"""Stands for any token that ends an answer. It is the last column of a log-probability table."""

Tokens = tuple[int, ...]


@dataclass
class Trie:
    """A prompt followed by the prefixes of some answers, each seeing only its own ancestors."""

    prompt: Tokens
    nodes: dict[Tokens, int]
    """From a prefix to its row of next-token log-probabilities. The empty prefix is row 0."""

    @classmethod
    def of(cls, prompt: Tokens, answers: Sequence[Tokens]) -> "Trie":
        prefixes = [(), *(answer[:end] for answer in answers for end in range(len(answer)))]
        return cls(prompt, {prefix: row for row, prefix in enumerate(dict.fromkeys(prefixes))})

    def __len__(self) -> int:
        return len(self.prompt) + len(self.nodes) - 1

    def layout(self, width: int) -> tuple[Tensor, Tensor, Tensor]:
        """Lay out the token ids, their positions and their attention mask, padded to `width`."""
        last = len(self.prompt) - 1
        branches = [prefix for prefix in self.nodes if prefix]
        padding = [0] * (width - len(self))
        ids = [*self.prompt, *(prefix[-1] for prefix in branches), *padding]
        positions = [*range(last + 1), *(last + len(prefix) for prefix in branches), *padding]
        visible = torch.ones(width, width, dtype=torch.bool).tril()
        visible[last + 1 :, last + 1 :] = False
        for prefix in branches:
            ancestors = [last + self.nodes[prefix[:end]] for end in range(1, len(prefix) + 1)]
            visible[last + self.nodes[prefix], ancestors] = True
        return torch.tensor(ids), torch.tensor(positions), visible


class Walk(NamedTuple):
    """An answer followed as far as a trie goes."""

    logprob: float
    known: Tokens
    exact: bool
    """If not, `logprob` is that of the prefix `known`, and so an upper bound."""
    greedy: bool
    steps: Sequence[tuple[float, bool]] = ()
    """Each known token's log-probability, and whether it was the likeliest."""


def walk(trie: Trie, table: Tensor, best: list[int], answer: Tokens) -> Walk:
    """Score the answers from a table of log-probabilities.

    `best` is the most probable token at each of the table's rows.
    """
    rows = [trie.nodes[answer[:end]] for end in range(len(answer)) if answer[:end] in trie.nodes]
    known = answer[: len(rows)]
    likeliest = [best[row] == token for row, token in zip(rows, known, strict=True)]
    found = table[rows, list(known)]
    steps = list(zip(found.tolist(), likeliest, strict=True))
    return Walk(float(found.sum()), known, known == answer, all(likeliest), steps)


def contenders(walks: Sequence[Walk]) -> list[int]:
    """Return the unfinished answers that could still beat the best finished one."""
    leader = max((one.logprob for one in walks if one.exact), default=-math.inf)
    return [i for i, one in enumerate(walks) if not one.exact and one.logprob > leader]


def logprobs(walks: Sequence[Walk]) -> list[float]:
    """Give each answer's log-probability. Unfinished ones share that of their known prefix."""
    sharing = Counter(one.known for one in walks if not one.exact)
    return [one.logprob - (0 if one.exact else math.log(sharing[one.known] + 1)) for one in walks]
