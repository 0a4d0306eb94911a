"""Reads a query's words in order, to tell which of them the answer copies, and where to.

A copied word's *role* is the output's own word before it, such as an argument's name. The pool
shows the role of every word, which teaches more than its answers' shapes alone.
"""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from shotpick.selecting.parts import COPIED, KINDS, MAX_WORDS, Vocabulary, is_word, pieces

ROLES = 64
"""Role 0 is "not copied", and the rarest roles share the last."""
PADDING = -100
"""What torch's cross-entropy skips."""

_WIDTH = 64
_DILATIONS = (1, 2, 1, 4)  # Together they see eight words to either side.
_FORGOTTEN = 0.1  # The share of words that training hides, since serving meets unknown ones.


class Tagger(nn.Module):
    """Reads a query's words in order, and tells which of them the answer copies."""

    def __init__(self, dimension: int, phrases: int, outputs: int) -> None:
        super().__init__()
        self.words = nn.Embedding.from_pretrained(0.1 * torch.randn(phrases, _WIDTH), freeze=False)
        self.kinds = nn.Embedding.from_pretrained(0.3 * torch.randn(KINDS, _WIDTH), freeze=False)
        self.topic = nn.Linear(dimension, _WIDTH)
        self.layers = nn.ModuleList(
            nn.Conv1d(_WIDTH, _WIDTH, 3, padding=gap, dilation=gap) for gap in _DILATIONS
        )
        self.roles = nn.Linear(_WIDTH, ROLES)
        self.summary = nn.Linear(ROLES + _WIDTH, outputs)

    def forward(self, vectors: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """Return a summary of each query, and the logits of each word's role."""
        present, numbers = (words > 0).float()[:, None], words // KINDS
        if self.training:
            numbers = numbers * (torch.rand(words.shape, device=words.device) > _FORGOTTEN)
        topic = self.topic(2 * dropout(vectors, 0.3, self.training))[:, None]
        states = self.words(numbers) + self.kinds(words % KINDS) + topic
        states = dropout(states, 0.2, self.training).transpose(1, 2) * present
        for layer in self.layers:
            states = (states + dropout(layer(states).relu(), 0.15, self.training)) * present
        roles = self.roles(dropout(states, 0.2, self.training).transpose(1, 2))
        filled = (roles.softmax(2).transpose(1, 2) * present).amax(2).detach()
        # With relu, padding of any length gives the same maximum.
        return self.summary(torch.cat([3 * filled, 0.3 * states.relu().amax(2)], 1)), roles


def word_roles(vocabulary: Vocabulary, questions: Sequence[str], answers: Sequence[str]) -> Tensor:
    """Number each word's role in the answer, as (rows, MAX_WORDS)."""
    named = [_named_roles(vocabulary, *pair) for pair in zip(questions, answers, strict=True)]
    counts = Counter(role for line in named for role in line if role)
    numbers = {role: min(n, ROLES - 1) for n, (role, _) in enumerate(counts.most_common(), 1)}
    padding = [PADDING] * MAX_WORDS
    return torch.tensor(
        [([numbers.get(r, 0) for r in line] + padding)[:MAX_WORDS] for line in named]
    )


def _named_roles(vocabulary: Vocabulary, question: str, answer: str) -> list[str]:
    asked = [piece.casefold() for piece in pieces(question)]
    roles, role, start = [""] * len(asked), "^", 0
    for unit in vocabulary.units(question, answer):
        if unit.text == COPIED:
            copy = [piece.casefold() for piece in pieces(answer[start : unit.end])]
            # Where it stands whole, or else wherever its words are.
            whole = (i for i in range(len(asked)) if asked[i : i + len(copy)] == copy)
            if (first := next(whole, None)) is not None:
                roles[first : first + len(copy)] = [role] * len(copy)
            else:
                roles = [
                    role if word in copy else old for word, old in zip(asked, roles, strict=True)
                ]
        elif is_word(unit.text):
            role = unit.text
        start = unit.end
    return roles[:MAX_WORDS]
