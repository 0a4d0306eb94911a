"""Rewards from production as tensors, and how far they may be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from shotpick_training.data.experience import Logged
from shotpick_training.data.rows import TrainingRows
from shotpick_training.feedback.trajectories import Reward

_FEWEST_OF_A_LENGTH = 20


class LoggedRewards(NamedTuple):
    """The queries, picks and scores that production has recorded."""

    queries: Tensor
    sequences: Tensor
    rewards: Tensor

    @classmethod
    def of(cls, logged: Sequence[Logged], rows: TrainingRows, shots: int) -> "LoggedRewards | None":
        """Keep the outcomes whose examples the training pool still holds.

        Return None if too few.
        """
        place = {content: row for row, content in reversed([*enumerate(rows.contents.tolist())])}
        found = []
        for query, shown, score in logged:
            picks = [place.get(example.content_hash, rows.size) for example in reversed(shown)]
            if query.content_hash in place and 0 < len(picks) <= shots and max(picks) < rows.size:
                found.append(
                    (place[query.content_hash], picks + [-1] * (shots - len(picks)), score)
                )
        if len(found) < _FEWEST_OF_A_LENGTH:
            return None
        return cls(*(torch.tensor(part, device=rows.device) for part in zip(*found, strict=True)))

    def within_reach(self, reward: Reward) -> Reward:
        """Give no reward at a length that production hardly tried, since a model could only
        guess it.
        """
        lengths = (self.sequences >= 0).sum(1)
        counts = torch.bincount(lengths, minlength=self.sequences.shape[1] + 1)
        tried = counts >= min(_FEWEST_OF_A_LENGTH, int(counts.max()))
        return lambda queries, picks: reward(queries, picks) * tried[(picks >= 0).sum(1)]
