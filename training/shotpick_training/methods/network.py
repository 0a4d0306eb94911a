"""How a paper's model takes each step of the feedback recipe. Its whole network is trained."""

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from shotpick.bundle.fitting import fit_encoder
from shotpick.encoders import EncoderFiles, open_encoder
from shotpick.selecting.policy import KnnPolicy
from shotpick_training.data.rows import Embedded, embed
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.encoders.in_torch import fetch_or_export_encoder
from shotpick_training.encoders.preparing import Vectors
from shotpick_training.errors import BudgetError
from shotpick_training.feedback.gaussian_process import RewardModel
from shotpick_training.feedback.logged import LoggedRewards
from shotpick_training.feedback.protocol import ModelFit, Trainable
from shotpick_training.feedback.rivals import RivalLearner
from shotpick_training.feedback.trajectories import Reward
from shotpick_training.feedback.validated import Fitted, learn_and_validate
from shotpick_training.llm.meter import Meter
from shotpick_training.methods.base import Run
from shotpick_training.methods.context import ContextPolicy
from shotpick_training.policies.base import TorchPolicy
from shotpick_training.scoring.scorer import TrialResult

Network = TypeVar("Network", bound=ContextPolicy)

EPISODES, EPISODES_AT_ONCE = 4000, 8
_SIMULATIONS = 2  # The recipe's: before the real episodes, and after.
_TRIES, _EXPLORED_AT_ONCE, _SHORT_SHARE = 2, 4, 0.2
_VALUED_ROWS = 200


def stock_vectors(run: Run, name: str) -> tuple[EncoderFiles, Embedded]:
    """Fetch a sentence or image encoder, and embed the rows with it."""
    rows = run.rows
    files = fetch_or_export_encoder(name, rows.template.images).prompted(
        run.settings.encoder_prompt
    )
    files = fit_encoder(files, rows.template, rows.examples)
    return files, embed(rows, open_encoder(files, run.device), run.progress)


class NetworkTraining(Trainable[Network]):
    """Trains a paper's whole network by the shared recipe.

    Its queries and picks are rows. The reward model reads them through the stock encoder.
    """

    start_name = "start"

    def __init__(self, start: Network, pool: TrainingPool, vectors: Vectors, run: Run) -> None:
        self.start, self.pool, self._vectors, self._run = start, pool, vectors, run
        rows, stock = pool.rows, vectors.stock_vectors
        self._stock = TrainingPool(rows, stock, KnnPolicy(stock.inputs.shape[1]), pool.shots)
        self._queries = torch.cat([rows.practice, rows.pool])
        self._seen: list[tuple[Tensor, Tensor, Tensor]] = []
        self._simulated = 0

    @abstractmethod
    def rival_learner(self, network: Network, updates: int) -> RivalLearner:
        """Set up the learning on the reward model, in place."""

    def fit(self) -> Fitted:
        """Follow the recipe, and return the winner of validation."""
        run = self._run
        fitted = learn_and_validate(
            self, self._vectors, run.required_scorer(), run.settings, run.progress
        )
        return replace(fitted, findings=replace(fitted.findings, episodes=self._simulated))

    def policy(self, part: Network) -> Network:
        return part.eval()

    def explore(self, meter: Meter, share: float, reward: Reward) -> None:
        left = int(share * (meter.max_calls - meter.used.calls))
        with suppress(BudgetError):
            while (count := min(left // _TRIES, _EXPLORED_AT_ONCE)) and meter.spent_share < share:
                queries = self.real_queries(count).repeat_interleave(_TRIES)
                reward(queries, self._varied(queries))
                left -= len(queries)

    def _varied(self, queries: Tensor) -> Tensor:
        """Draw sequences whose picks differ in how near they are, and in sharing the answer."""
        rows, inputs, spec = self.pool.rows, self._stock.vectors.inputs, self.start.spec
        near = inputs[queries] @ inputs[: rows.size].T
        near = (near - near.mean(1, keepdim=True)) / near.std(1, keepdim=True).clamp_min(1e-6)
        agreeing = rows.agreement(queries, rows.pool)
        picks = torch.full((len(queries), self.pool.shots), -1, device=rows.device)
        for step in range(self.pool.shots):
            pulls = torch.rand(2, len(queries), 1, device=rows.device)
            scores = 3 * pulls[0] * near + 10 * (pulls[1] - 0.4) * agreeing
            scores -= torch.empty_like(scores).exponential_().log()
            scores = near if spec.anchor and not step else scores
            blocked = rows.blocked(queries, rows.pool, picks)
            picks[:, step] = scores.masked_fill(blocked, -torch.inf).argmax(1)
        lengths = torch.randint_like(picks[:, :1], self.pool.shots) + 1
        lengths[torch.rand(lengths.shape, device=rows.device) > _SHORT_SHARE] = self.pool.shots
        return picks.masked_fill(torch.arange(self.pool.shots, device=rows.device) >= lengths, -1)

    def observe(self, queries: Tensor, sequences: Tensor, results: Sequence[TrialResult]) -> None:
        rewards = torch.tensor([result.reward for result in results], device=queries.device)
        self._seen.append((queries, self._closest_first(sequences), rewards))

    def observe_logged(self, log: LoggedRewards) -> None:
        self._seen.append(log)

    def _closest_first(self, sequences: Tensor) -> Tensor:
        """Order picks as the reward model reads them: from the one next to the query."""
        if self.start.spec.order == "reversed":
            return sequences
        steps = torch.arange(sequences.shape[1], device=sequences.device)
        places = (sequences >= 0).sum(1, keepdim=True) - 1 - steps
        return sequences.gather(1, places.clamp_min(0)).masked_fill(places < 0, -1)

    def fit_reward_model(self) -> ModelFit | None:
        if not self._seen:
            return None
        # A network is large enough to find every bend in a model, and every guess about one query.
        # After a few hundred calls those are mostly noise, so it is shown neither.
        model = RewardModel(
            self._stock, *map(torch.cat, zip(*self._seen, strict=True)), linear=True
        )

        def reward(queries: Tensor, sequences: Tensor) -> Tensor:
            return model.in_general(queries, self._closest_first(sequences))

        return model.checked()._replace(model=reward)

    def starts(self) -> dict[str, Network]:
        return {self.start_name: self.start}

    def simulate(self, start: Network, model: Reward) -> Network:
        wanted = self._run.settings.episodes
        updates = math.ceil(
            (EPISODES if wanted is None else wanted) / _SIMULATIONS / EPISODES_AT_ONCE
        )
        learner = self.rival_learner(network := copy.deepcopy(start), updates)
        with self._run.progress.stage("Training on the reward model", updates) as advance:
            for _ in range(updates):
                learner.episode(self.real_queries(EPISODES_AT_ONCE), model)
                advance(1)
        self._simulated += updates * EPISODES_AT_ONCE
        return network

    def real_queries(self, count: int) -> Tensor:
        return self._queries[torch.randint(len(self._queries), (count,))]

    def fit_stop_gate(self, part: Network, model: Reward) -> None:
        """Do nothing: a paper's model learns EOS with its picks, or has none."""

    @torch.no_grad()
    def value(self, part: Network, model: Reward) -> float:
        queries = self._queries[:_VALUED_ROWS]
        return float(model(queries, self.pool.select(TorchPolicy(part.eval()), queries)).mean())
