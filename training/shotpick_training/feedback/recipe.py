"""How a feedback budget is spent: explore, fit a reward model, simulate, and try for real."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Generic

import torch
from torch import Tensor

from shotpick.progress import Progress
from shotpick_training.errors import BudgetError
from shotpick_training.feedback.logged import LoggedRewards
from shotpick_training.feedback.protocol import Part, Trainable
from shotpick_training.feedback.trajectories import Reward
from shotpick_training.policies.base import PolicyModule
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.settings import TrainSettings

_QUERIES_PER_REAL_EPISODE = 2
_MARGIN = 0.004  # What a more trained policy must gain on the reward model to be preferred.


@dataclass(frozen=True)
class Learned:
    """The policy that feedback gave, and what the reward model makes of it."""

    policy: PolicyModule
    how: str | None
    """Which steps gave it. None if nothing was learned."""
    correlation: float
    """Of the reward model's predictions with the calls that were held back."""
    expected: dict[str, float] | None = None
    """The reward that the model expects of `knn`, the start and `feedback`, where it can tell."""


class Recipe(Generic[Part]):
    """Trains a method's policy from the LLM's rewards, or from logged ones."""

    def __init__(
        self, method: Trainable[Part], settings: TrainSettings, progress: Progress
    ) -> None:
        self._method, self._settings, self._progress = method, settings, progress

    def from_llm(self, scorer: Scorer) -> Learned:
        """Learn from as many calls as the scorer's meter allows."""
        method, settings = self._method, self._settings
        share = settings.explore_share / (1 - settings.validation_share)
        method.explore(scorer.meter, share, self._asking(scorer))
        fit = method.fit_reward_model()
        correlation, trusted = (
            (fit.correlation, fit.trusted(settings.trust)) if fit else (0.0, False)
        )
        self._progress.note(
            f"Reward model: correlation {correlation:.2f} on held-back calls"
            + ("" if trusted else "; too low, so only real rewards are used")
        )
        if not (fit and trusted):
            part = self._real_episodes(method.start, scorer, replay=True)
            return Learned(method.policy(part), "real rewards", correlation)

        model = self._charged(fit.model)
        name, start = self._best(method.starts(), model)
        # Real episodes go where the favourite goes, so the refitted model sees its mistakes.
        tried = self._real_episodes(simulated := method.simulate(start, model), scorer)
        model = self._charged(plain := (method.fit_reward_model() or fit).model)
        parts = {
            f"{name}, simulated": simulated,
            f"{name}, simulated, then real rewards": tried,
            f"{name}, simulated twice": method.simulate(simulated, model),
        }
        how, part = self._best(method.starts() | parts, model)
        rivals = {"knn": method.like_knn(), method.start_name: method.start, "feedback": part}
        expected = {name: method.value(one, plain) for name, one in rivals.items() if one}
        return Learned(method.policy(part), how, correlation, expected)

    def from_log(self, log: LoggedRewards) -> Learned:
        """Follow the same recipe on production's rewards, without real episodes."""
        method = self._method
        method.observe_logged(log)
        fit = method.fit_reward_model()
        if not (fit and fit.trusted(self._settings.trust)):
            return Learned(method.policy(method.start), None, fit.correlation if fit else 0.0)
        model = self._charged(log.within_reach(fit.model))
        name, start = self._best(method.starts(), model)
        parts = {name: start, f"{name}, simulated": method.simulate(start, model)}
        how, part = self._best(parts, model)
        return Learned(method.policy(part), f"{how} on logged rewards", fit.correlation)

    def _real_episodes(self, start: Part, scorer: Scorer, *, replay: bool = False) -> Part:
        (learner, part), meter = self._method.learner(start, replay=replay), scorer.meter
        with suppress(BudgetError):
            # Repeated calls are free, so on a tiny pool the budget alone might never end this.
            for _ in range(int(meter.max_calls - meter.used.calls) // _QUERIES_PER_REAL_EPISODE):
                queries = self._method.real_queries(_QUERIES_PER_REAL_EPISODE)
                learner.episode(queries, self._asking(scorer))
        return part

    def _best(self, parts: dict[str, Part], model: Reward) -> tuple[str, Part]:
        """Fit the stop gates, and return the part that does best on the reward model."""
        best, best_value = "", -torch.inf
        for name, part in parts.items():
            self._method.fit_stop_gate(part, model)
            if (value := self._method.value(part, model)) > best_value + _MARGIN:
                best, best_value = name, value
        return best, parts[best]

    def _asking(self, scorer: Scorer) -> Reward:
        """Make the reward that asks the LLM, and that lets the method observe each answer."""

        def reward(queries: Tensor, sequences: Tensor) -> Tensor:
            results = scorer(self._method.pool.trials(*self._method.in_pool(queries, sequences)))
            if kept := [i for i, result in enumerate(results) if not result.skipped]:
                self._method.observe(queries[kept], sequences[kept], [results[i] for i in kept])
            return torch.tensor([result.reward for result in results], device=queries.device)

        return self._charged(reward)

    def _charged(self, reward: Reward) -> Reward:
        """Subtract the cost of a sequence's tokens."""

        def net(queries: Tensor, sequences: Tensor) -> Tensor:
            length = self._method.pool.length(self._method.in_pool(queries, sequences)[1])
            return reward(queries, sequences) - self._settings.token_cost * length

        return net
