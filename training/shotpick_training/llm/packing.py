"""Laying prompts out in batches, so that little is padded and shared openings run once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from shotpick_training.llm.trie import Tokens, Trie

_LONGEST_ROW = 512  # Beyond the shared part. Attention grows with the square of a row.


class Layout(NamedTuple):
    """The tensors of one forward pass over several packed prompts."""

    ids: Tensor
    positions: Tensor
    visible: Tensor
    read: list[tuple[int, int]]
    """The row and column of each node of each trie, in order."""


def shared_length(prompts: Sequence[Tokens]) -> int:
    """Return how many tokens all of them open with, if that is at least half of the shortest;
    else 0.
    """
    shortest = min(map(len, prompts))
    first, last = min(prompts), max(prompts)
    shared = next((i for i in range(shortest) if first[i] != last[i]), shortest - 1)
    return shared if len(prompts) > 1 and 2 * shared >= shortest else 0


def batches(
    chosen: list[int], prompts: list[Tokens], room: int, *, sharing: bool
) -> Iterator[list[int]]:
    """Group prompts into batches: those that share an opening, and the rest by length."""
    families: list[list[int]] = []
    for i in sorted(chosen, key=prompts.__getitem__):
        family = [prompts[j] for j in (*families[-1], i)] if sharing and families else []
        if family and _fits_one_row(family):
            families[-1].append(i)
        else:
            families.append([i])
    yield from (family for family in families if len(family) > 1)
    batch: list[int] = []
    for i in sorted((f[0] for f in families if len(f) == 1), key=lambda i: (len(prompts[i]), i)):
        if batch and (len(batch) + 1) * len(prompts[i]) > room:
            yield batch
            batch = []
        batch.append(i)
    if batch:
        yield batch


def _fits_one_row(prompts: Sequence[Tokens]) -> bool:
    shared = shared_length(prompts)
    return shared > 0 and sum(len(prompt) - shared for prompt in prompts) <= _LONGEST_ROW


def lay_out(tries: Sequence[Trie]) -> Layout:
    """Lay out a row for each trie; or for a family, one in which each sees the opening and
    itself.
    """
    prompts = [trie.prompt for trie in tries]
    if not _fits_one_row(prompts):
        width = max(map(len, tries))
        ids, positions, visible = map(
            torch.stack, zip(*(t.layout(width) for t in tries), strict=True)
        )
        read = [(b, i) for b, t in enumerate(tries) for i in range(len(t.prompt) - 1, len(t))]
        return Layout(ids, positions, visible, read)
    parts: list[tuple[Tensor, Tensor, Tensor]] = []
    shared, read, end = shared_length(prompts), [], 0
    for trie in tries:
        start = shared if parts else 0
        ids, positions, visible = trie.layout(len(trie))
        parts.append((ids[start:], positions[start:], visible[start:, start:]))
        end += len(trie) - start
        read += [(0, column) for column in range(end - len(trie.nodes), end)]
    all_ids, all_positions, blocks = zip(*parts, strict=True)
    visible = torch.block_diag(*blocks)
    visible[shared:, :shared] = True
    return Layout(torch.cat(all_ids)[None], torch.cat(all_positions)[None], visible[None], read)
