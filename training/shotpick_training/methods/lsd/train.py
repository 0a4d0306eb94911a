"""Training LSD as a dueling DQN (sections C.2 to C.5)."""

import copy
import math
import random
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from shotpick.bundle.fitting import fit_encoder
from shotpick.encoders import open_encoder
from shotpick.progress import Progress
from shotpick.runtime.device import Device
from shotpick_training.data.rows import TrainingRows, embed
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.encoders.in_torch import fetch_or_export_encoder
from shotpick_training.errors import BudgetError, TrainingError
from shotpick_training.feedback.validated import Fitted
from shotpick_training.methods.base import TrainingMethod
from shotpick_training.methods.lsd.policy import CANDIDATES, LsdPolicy, NearestLsdPolicy
from shotpick_training.policy import TorchPolicy
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.settings import TrainSettings
from shotpick_training.summary import MethodSummary

_PAPER_STEPS = 100_000
_LEARNING_RATE, _TAU, _BUFFER, _BATCH = 5e-6, 0.005, 50_000, 32
_FIRST_EPSILON, _LAST_EPSILON = 0.9, 0.05
_SCORE_RANGE, _LAMBDA = 100.0, 10.0  # Eq. 13 scales every task's score to a range of 100.
_DISCOUNT = 0.99
_EPISODES_AT_ONCE = 8


class Transition(NamedTuple):
    """One, or a batch. The state is the query and `shown`, a sequence padded with -1."""

    query: Tensor
    shown: Tensor
    action: Tensor
    reward: Tensor


def train_lsd(
    rows: TrainingRows, scorer: Scorer, settings: TrainSettings, device: Device, progress: Progress
) -> Fitted:
    shots, files = (
        settings.shots,
        fetch_or_export_encoder(settings.encoder, rows.template.images),
    )
    files = fit_encoder(files.prompted(settings.encoder_prompt), rows.template, rows.examples)
    vectors = embed(rows, open_encoder(files, device), progress)
    if settings.start == "nearest":
        policy: LsdPolicy = NearestLsdPolicy(vectors.inputs[: rows.size], shots)
    else:
        policy = LsdPolicy(vectors.inputs.shape[1], shots)
    policy.to(rows.device)
    training_pool = TrainingPool(rows, vectors, TorchPolicy(policy), shots)
    episodes = settings.episodes or max(1, (settings.budget - scorer.meter.used.calls) // shots)
    agent = Agent(policy, training_pool, episodes * (shots - 1), settings.seed)

    def score(queries: Tensor, shown: Tensor) -> Tensor:
        rewards = [outcome.reward for outcome in scorer(training_pool.trials(queries, shown))]
        return _SCORE_RANGE * torch.tensor(rewards, device=rows.device)

    stream, done = _shuffled(len(rows.examples)), 0
    with progress.stage("Episodes", episodes) as advance, suppress(BudgetError):
        while count := min(_EPISODES_AT_ONCE, episodes - done):
            queries = torch.tensor([*islice(stream, count)], device=rows.device)
            shown = agent.anchored(queries)
            before = score(queries, shown)
            for _ in range(shots - 1):
                actions = agent.act(queries, shown)
                after = score(queries, following := _extended(shown, actions))
                for parts in zip(queries, shown, actions, (after - before) / _LAMBDA, strict=True):
                    agent.learn(Transition(*parts))  # Eq. 12
                shown, before = following, after
            done += count
            advance(count)
    if not done:
        raise BudgetError("the budget does not cover the first episodes; raise it")
    return Fitted(
        files, training_pool, policy.eval(), MethodSummary(settings.method, episodes=done)
    )


def _shuffled(count: int) -> Iterator[int]:
    while True:
        yield from torch.randperm(count).tolist()


def _extended(shown: Tensor, actions: Tensor) -> Tensor:
    return shown.scatter(1, (shown >= 0).sum(1, keepdim=True), actions[:, None])


class Agent:
    """The paper's schedules span 100,000 steps; these are shrunk to the `steps` there will be."""

    def __init__(
        self, policy: LsdPolicy, training_pool: TrainingPool, steps: int, seed: int
    ) -> None:
        self._policy, self._training_pool, self._steps = policy, training_pool, steps
        self._target = copy.deepcopy(policy).eval().requires_grad_(False)
        speed_up = math.sqrt(max(1, _PAPER_STEPS / steps))
        self._tau = min(1.0, _TAU * speed_up)
        self._optimizer = torch.optim.Adam(
            policy.parameters(), _LEARNING_RATE * speed_up, fused=True
        )
        self._buffer: deque[Transition] = deque(maxlen=_BUFFER)
        self._rng, self._step = random.Random(seed), 0

    @property
    def epsilon(self) -> float:
        share = min(1.0, self._step / self._steps)
        return float(_FIRST_EPSILON * (_LAST_EPSILON / _FIRST_EPSILON) ** share)

    def anchored(self, queries: Tensor) -> Tensor:
        """Return the first state: each query's nearest neighbour."""
        nothing = torch.full((len(queries), self._training_pool.shots), -1, device=queries.device)
        direction = self._policy.as_key(self._training_pool.vectors.inputs[queries])
        return _extended(nothing, self._advantages(queries, nothing, direction).argmax(1))

    @torch.no_grad()
    def act(self, queries: Tensor, shown: Tensor) -> Tensor:
        """Pick the best candidate, or with probability epsilon, any of them."""
        direction = self._heads(self._policy.eval(), queries, shown)[1]
        best = _candidates(self._advantages(queries, shown, direction))
        anywhere = torch.multinomial(best.values.isfinite().float(), 1)
        explore = torch.rand(anywhere.shape, device=queries.device) < self.epsilon
        return best.indices.gather(1, anywhere * explore)[:, 0]

    def learn(self, transition: Transition) -> None:
        """Take one step of Double DQN with the Huber loss, and softly update the target network."""
        self._buffer.append(transition)
        self._step += 1
        sample = self._rng.sample(self._buffer, min(_BATCH, len(self._buffer)))
        queries, shown, actions, rewards = map(torch.stack, zip(*sample, strict=True))
        with torch.no_grad():
            following = _extended(shown, actions)
            going_on = following[:, -1] < 0
            if going_on.any():
                state = queries[going_on], following[going_on]
                direction = self._heads(self._policy.eval(), *state)[1]
                chosen = self._advantages(*state, direction).argmax(1)
                rewards[going_on] += _DISCOUNT * self._q(self._target, *state, chosen)
        loss = smooth_l1_loss(self._q(self._policy.train(), queries, shown, actions), rewards)
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._policy.parameters(), 1.0)
        self._optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(
                self._target.parameters(), self._policy.parameters(), strict=True
            ):
                slow.lerp_(fast, self._tau)

    def _q(self, network: LsdPolicy, queries: Tensor, shown: Tensor, actions: Tensor) -> Tensor:
        """V + A, less the mean of A over the candidates (Eq. 11)."""
        value, direction = self._heads(network, queries, shown)
        advantages = self._advantages(queries, shown, direction)
        best = _candidates(advantages).values
        mean = best.masked_fill(best.isinf(), 0).sum(1) / best.isfinite().sum(1)
        return value + advantages.gather(1, actions[:, None])[:, 0] - mean

    def _heads(self, network: LsdPolicy, queries: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        held = shown[:, : network.slots]
        count = (held >= 0).sum(1, keepdim=True)
        return network.forward(
            self._training_pool.vectors.inputs[queries], self._training_pool.keys[held], count
        )

    def _advantages(self, queries: Tensor, shown: Tensor, direction: Tensor) -> Tensor:
        """Score every pool row: minus infinity for the query itself and for what is shown."""
        rows = self._training_pool.rows
        blocked = rows.blocked(queries, rows.pool, shown)
        return (direction @ self._training_pool.keys.T).masked_fill(blocked, -torch.inf)


def _candidates(advantages: Tensor) -> torch.return_types.topk:
    return advantages.topk(min(CANDIDATES, advantages.shape[1]))


def _check(settings: TrainSettings) -> None:
    if settings.shots < 2:
        raise TrainingError("LSD's first pick is the nearest neighbour; use --max-shots 2 or more")


METHOD = TrainingMethod(
    lambda run: train_lsd(run.rows, run.required_scorer(), run.settings, run.device, run.progress),
    frozenset({"--episodes", "--start"}),
    _check,
)
