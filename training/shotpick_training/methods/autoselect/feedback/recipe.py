"""How the feedback budget is spent: explore, learn on the reward model, then on real rewards."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from shotpick.progress import Progress
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.errors import BudgetError
from shotpick_training.methods.autoselect.feedback.explore import explore
from shotpick_training.methods.autoselect.feedback.learner import Learner
from shotpick_training.methods.autoselect.feedback.reward_model import RewardModel
from shotpick_training.methods.autoselect.feedback.stopping import fit_stopping
from shotpick_training.methods.autoselect.logged import LoggedRewards
from shotpick_training.methods.autoselect.policy import AutoSelectPolicy
from shotpick_training.methods.losses import LOSSES
from shotpick_training.methods.module import PolicyModule, TorchPolicy
from shotpick_training.methods.trajectories import Collection, Reward
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.settings import TrainSettings

_EXPLORED_AT_ONCE = 12
_QUERIES_PER_REAL_EPISODE = 2
_CHECK_QUERIES = 300
_MARGIN = 0.004  # What a more trained policy must gain on the reward model to be preferred.


@dataclass(frozen=True)
class Learned:
    policy: PolicyModule
    how: str
    correlation: float


class Feedback:
    """Spends whatever the scorer's meter allows."""

    def __init__(
        self,
        training_pool: TrainingPool,
        scorer: Scorer | None,
        settings: TrainSettings,
        progress: Progress,
    ) -> None:
        self._training_pool, self._given_scorer = training_pool, scorer
        self._settings, self._progress = settings, progress
        self._seen: list[tuple[Tensor, Tensor, Tensor]] = []
        self._real = self._charged(self._ask_llm)
        self._stream = self._query_stream()

    def learn(self, warm: AutoSelectPolicy) -> Learned:
        settings = self._settings
        explored = self._explore(warm)
        fitted = RewardModel(self._training_pool, *self._calls()) if explored else None
        correlation = fitted.held_back_correlation() if fitted else 0.0
        trusted = correlation >= settings.trust
        self._progress.note(
            f"Reward model: correlation {correlation:.2f} on held-back calls"
            + ("" if trusted else "; too low, so only real rewards are used")
        )
        if not (fitted and trusted):
            policy = self._real_episodes(warm, "log-ratio", explored)
            return Learned(policy, "log-ratio on real rewards", correlation)

        model = self._charged(fitted)
        policies = {"stop gate": copy.deepcopy(warm)}
        policies |= {name: self._simulated_episodes(warm, name, model) for name in LOSSES}
        loss = self._best({name: policies[name] for name in LOSSES}, model)
        # Real episodes go where the favourite goes, so the refitted model sees its mistakes.
        policies[f"{loss}, then real rewards"] = self._real_episodes(policies[loss], loss, [])
        model = self._charged(RewardModel(self._training_pool, *self._calls()))
        policies[f"{loss}, two rounds"] = self._simulated_episodes(policies[loss], loss, model)
        how = self._best(policies, model)
        return Learned(policies[how], how, correlation)

    def learn_from_log(self, warm: AutoSelectPolicy, log: LoggedRewards) -> Learned:
        """The same recipe without its real episodes. It needs no scorer."""
        fitted = RewardModel(self._training_pool, *log)
        if (correlation := fitted.held_back_correlation()) < self._settings.trust:
            return Learned(warm, "", correlation)
        model = self._charged(log.within_reach(fitted))
        policies = {"stop gate": copy.deepcopy(warm)}
        policies["log-ratio"] = self._simulated_episodes(warm, "log-ratio", model)
        how = self._best(policies, model)
        return Learned(policies[how], f"{how} on logged rewards", correlation)

    @property
    def _scorer(self) -> Scorer:
        assert self._given_scorer
        return self._given_scorer

    def _explore(self, policy: AutoSelectPolicy) -> list[Collection]:
        settings, meter = self._settings, self._scorer.meter
        share = settings.explore_share / (1 - settings.validation_share)
        left = int(share * (meter.max_calls - meter.used.calls)) // (settings.rollouts + 1)
        collections = []
        with suppress(BudgetError):
            while left > 0 and meter.spent_share < share:
                queries = self._next_queries(min(left, _EXPLORED_AT_ONCE))
                collections.append(
                    explore(policy, self._training_pool, queries, settings.rollouts, self._real)
                )
                left -= len(queries)
        return collections

    def _simulated_episodes(
        self, start: AutoSelectPolicy, loss: str, model: Reward
    ) -> AutoSelectPolicy:
        settings = self._settings
        learner = Learner(copy.deepcopy(start), self._training_pool, LOSSES[loss], settings)
        name = f"Reward model, {loss}"
        with self._progress.stage(name, settings.simulated_episodes) as advance:
            for _ in range(settings.simulated_episodes):
                queries = self._random_queries(settings.queries_per_episode)
                # A confident policy never samples what it has ruled out, so replay shows it that.
                varied = queries[:: settings.rollouts]
                learner.remember(
                    explore(learner.policy, self._training_pool, varied, settings.rollouts, model)
                )
                learner.episode(queries, model)
                advance(1)
        return learner.policy

    def _real_episodes(
        self, start: AutoSelectPolicy, loss: str, earlier: list[Collection]
    ) -> AutoSelectPolicy:
        learner = Learner(copy.deepcopy(start), self._training_pool, LOSSES[loss], self._settings)
        for collection in earlier:
            learner.remember(collection)
            for _ in range(len(collection)):
                learner.replay()
        meter = self._scorer.meter
        with suppress(BudgetError):
            # Repeated calls are free, so on a tiny pool the budget alone might never end this.
            for _ in range(int(meter.max_calls - meter.used.calls) // _QUERIES_PER_REAL_EPISODE):
                learner.episode(self._next_queries(_QUERIES_PER_REAL_EPISODE), self._real)
        return learner.policy

    def _best(self, policies: dict[str, AutoSelectPolicy], model: Reward) -> str:
        """Fit each policy's stop gate, and name the best on practice queries."""
        training_pool, fitting = self._training_pool, self._random_queries(2 * _CHECK_QUERIES)
        queries = training_pool.rows.practice[:_CHECK_QUERIES]
        best, best_value = "", -torch.inf
        for name, policy in policies.items():
            fit_stopping(policy, training_pool, fitting, model)
            value = float(model(queries, training_pool.select(TorchPolicy(policy), queries)).mean())
            if value > best_value + _MARGIN:
                best, best_value = name, value
        return best

    def _ask_llm(self, queries: Tensor, sequences: Tensor) -> Tensor:
        outcomes = self._scorer(self._training_pool.trials(queries, sequences))
        rewards = torch.tensor([outcome.reward for outcome in outcomes], device=queries.device)
        answered = torch.tensor([not outcome.skipped for outcome in outcomes])
        self._seen.append((queries[answered], sequences[answered], rewards[answered]))
        return rewards

    def _calls(self) -> tuple[Tensor, Tensor, Tensor]:
        queries, sequences, rewards = map(torch.cat, zip(*self._seen, strict=True))
        return queries, sequences, rewards

    def _charged(self, reward: Reward) -> Reward:
        def net(queries: Tensor, sequences: Tensor) -> Tensor:
            charge = self._settings.token_cost * self._training_pool.length(sequences)
            return reward(queries, sequences) - charge

        return net

    def _query_stream(self) -> Iterator[int]:
        """Practice rows first: the warm start has seen the pool, and is too sure there."""
        rows = self._training_pool.rows
        while True:
            yield from rows.practice.tolist()
            yield from torch.randperm(rows.size)[: 2 * len(rows.practice)].tolist()

    def _next_queries(self, count: int) -> Tensor:
        chosen = [next(self._stream) for _ in range(count)]
        return torch.tensor(chosen, device=self._training_pool.rows.device)

    def _random_queries(self, count: int) -> Tensor:
        """Half from the practice rows and half from the pool."""
        rows = self._training_pool.rows
        halves = [(rows.practice, count // 2), (rows.pool, count - count // 2)]
        return torch.cat([part[torch.randint(len(part), (size,))] for part, size in halves])
