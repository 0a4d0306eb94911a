"""How a feedback budget is spent: explore, fit a reward model, simulate, and try for real."""

import copy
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
from shotpick_training.policy import PolicyModule
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.settings import TrainSettings

_QUERIES_PER_REAL_EPISODE = 2
_MARGIN = 0.004  # What a more trained policy must gain on the reward model to be preferred.
_USUAL_LOSS = "log-ratio"


@dataclass(frozen=True)
class Learned:
    policy: PolicyModule
    how: str | None
    """Which steps gave it. None if nothing was learned."""
    correlation: float
    """Of the reward model's predictions with the calls that were held back."""


class Recipe(Generic[Part]):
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
            part = self._real_episodes(method.start, _USUAL_LOSS, scorer, replay=True)
            return Learned(method.policy(part), f"{_USUAL_LOSS} on real rewards", correlation)

        model, parts = self._charged(fit.model), {"stop gate": copy.deepcopy(method.start)}
        parts |= {loss: method.simulate(method.start, loss, model) for loss in method.losses}
        loss = method.losses[0]
        if len(method.losses) > 1:
            loss = self._best({loss: parts[loss] for loss in method.losses}, model)
        # Real episodes go where the favourite goes, so the refitted model sees its mistakes.
        parts[f"{loss}, then real rewards"] = tried = self._real_episodes(parts[loss], loss, scorer)
        model = self._charged((method.fit_reward_model() or fit).model)
        again = parts[loss] if len(method.losses) > 1 else tried
        parts[f"{loss}, two rounds"] = method.simulate(again, loss, model)
        how = self._best(parts, model)
        return Learned(method.policy(parts[how]), how, correlation)

    def from_log(self, log: LoggedRewards) -> Learned:
        """Follow the same recipe on production's rewards, without real episodes."""
        method = self._method
        method.observe_logged(log)
        fit = method.fit_reward_model()
        if not (fit and fit.trusted(self._settings.trust)):
            return Learned(method.policy(method.start), None, fit.correlation if fit else 0.0)
        model, parts = (
            self._charged(log.within_reach(fit.model)),
            {"stop gate": copy.deepcopy(method.start)},
        )
        parts[_USUAL_LOSS] = method.simulate(method.start, _USUAL_LOSS, model)
        how = self._best(parts, model)
        return Learned(method.policy(parts[how]), f"{how} on logged rewards", fit.correlation)

    def _real_episodes(
        self, start: Part, loss: str, scorer: Scorer, *, replay: bool = False
    ) -> Part:
        (learner, part), meter = self._method.learner(start, loss, replay=replay), scorer.meter
        with suppress(BudgetError):
            # Repeated calls are free, so on a tiny pool the budget alone might never end this.
            for _ in range(int(meter.max_calls - meter.used.calls) // _QUERIES_PER_REAL_EPISODE):
                queries = self._method.real_queries(_QUERIES_PER_REAL_EPISODE)
                learner.episode(queries, self._asking(scorer))
        return part

    def _best(self, parts: dict[str, Part], model: Reward) -> str:
        """Fit the stop gates, and name the part that does best on the reward model.

        A method with one way to simulate optimises the model directly, so its last round is best.
        """
        if len(self._method.losses) == 1:
            self._method.fit_stop_gates([parts[last := next(reversed(parts))]], model)
            return last
        self._method.fit_stop_gates(list(parts.values()), model)
        best, best_value = "", -torch.inf
        for name, part in parts.items():
            if (value := self._method.value(part, model)) > best_value + _MARGIN:
                best, best_value = name, value
        return best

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
