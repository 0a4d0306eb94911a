"""Sets the composing policy up for the feedback recipe."""

from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from shotpick_training.feedback.logged import LoggedRewards
from shotpick_training.feedback.mixing import MixtureTraining
from shotpick_training.feedback.protocol import ModelFit
from shotpick_training.methods.compose.reward_model import UnitRewards
from shotpick_training.scoring.scorer import TrialResult


class Composing(MixtureTraining):
    """Trains the composing policy from feedback.

    It tries one prompt a query, since new answers teach its reward model more.
    """

    @cached_property
    def _model(self) -> UnitRewards:
        return UnitRewards(self.listed)

    def observe(self, queries: Tensor, sequences: Tensor, results: Sequence[TrialResult]) -> None:
        self._model.observe(queries, sequences, results)

    def observe_logged(self, log: LoggedRewards) -> None:
        """Keep those logged selections that this policy could have made too."""
        known, queries = (log.queries[:, None] == self.listed.rows).max(1)
        offered = self.listed.shortlists[queries][:, None]
        found, places = (log.sequences[..., None] == offered).max(2)
        if (usable := known & (found | (log.sequences < 0)).all(1)).any():
            rewards = log.rewards[usable].tolist()
            results = [TrialResult(reward, reward, 0, None) for reward in rewards]
            self.observe(queries[usable], places.masked_fill(~found, -1)[usable], results)

    def fit_reward_model(self) -> ModelFit | None:
        return self._model.fit()
