"""How LSD learns: as a dueling DQN (sections C.2 to C.5), and from a reward model by rivals."""

import copy
import math
import random
from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.feedback.rivals import RivalLearner
from shotpick_training.feedback.trajectories import Reward, prefixes
from shotpick_training.methods.lsd.policy import CANDIDATES, LsdPolicy
from shotpick_training.methods.network import NetworkTraining

PAPER_STEPS = 100_000
_LEARNING_RATE, _TAU, _BUFFER, _BATCH = 5e-6, 0.005, 50_000, 32
_FIRST_EPSILON, _LAST_EPSILON = 0.9, 0.05
_REWARD_SCALE = 100 / 10  # Eq. 13 gives a score a range of 100, and Eq. 12 divides by 10.
_DISCOUNT = 0.99
_RIVAL_RATE, _RIVAL_BETA = 1e-3, 0.03


class Transition(NamedTuple):
    """One step of Q-learning, or a batch of them.

    One, or a batch. The state is the query and `shown`, a sequence padded with -1.
    """

    query: Tensor
    shown: Tensor
    action: Tensor
    reward: Tensor


def _extended(shown: Tensor, actions: Tensor) -> Tensor:
    return shown.scatter(1, (shown >= 0).sum(1, keepdim=True), actions[:, None])


class QValues:
    """A network's Q for every pool row. Advantages are multiplied by `scale`; the paper's is 1."""

    def __init__(self, network: LsdPolicy, pool: TrainingPool, scale: float) -> None:
        self.network, self._pool, self._scale = network, pool, scale

    def anchored(self, queries: Tensor) -> Tensor:
        """Return the first state: each query's nearest neighbour."""
        nothing = torch.full((len(queries), self._pool.shots), -1, device=queries.device)
        direction = self.network.as_key(self._pool.vectors.inputs[queries])
        return _extended(nothing, self._advantages(queries, nothing, direction).argmax(1))

    def __call__(self, queries: Tensor, shown: Tensor) -> Tensor:
        """Compute V + A, less the mean of A over the candidates (Eq. 11)."""
        held = shown[:, : self.network.slots]
        value, direction = self.network.forward(
            self._pool.vectors.inputs[queries], self._pool.keys[held], (held >= 0).sum(1, True)
        )
        advantages = self._scale * self._advantages(queries, shown, direction)
        best = _candidates(advantages).values
        mean = best.masked_fill(best.isinf(), 0).sum(1) / best.isfinite().sum(1)
        return (value - mean)[:, None] + advantages

    def _advantages(self, queries: Tensor, shown: Tensor, direction: Tensor) -> Tensor:
        """Score every pool row: minus infinity for the query itself and for what is shown."""
        blocked = self._pool.rows.blocked(queries, self._pool.rows.pool, shown)
        return (direction @ self._pool.keys.T).masked_fill(blocked, -torch.inf)


def _candidates(scores: Tensor) -> torch.return_types.topk:
    return scores.topk(min(CANDIDATES, scores.shape[1]))


class Agent:
    """The paper's learner. Its schedules span 100,000 steps, and shrink to the `steps` given."""

    def __init__(self, q: QValues, steps: int, seed: int, epsilon: float = _FIRST_EPSILON) -> None:
        self._q, self._target, self._steps, self._first_epsilon = q, copy.copy(q), steps, epsilon
        self._target.network = copy.deepcopy(q.network).eval().requires_grad_(False)
        speed_up = math.sqrt(max(1, PAPER_STEPS / max(1, steps)))
        self._tau = min(1.0, _TAU * speed_up)
        self._optimizer = torch.optim.Adam(
            q.network.parameters(), _LEARNING_RATE * speed_up, fused=True
        )
        self._buffer: deque[Transition] = deque(maxlen=_BUFFER)
        self._rng, self._step = random.Random(seed), 0

    @property
    def epsilon(self) -> float:
        share = min(1.0, self._step / self._steps)
        return float(self._first_epsilon * (_LAST_EPSILON / self._first_epsilon) ** share)

    def episode(self, queries: Tensor, reward: Reward) -> None:
        """Pick to the full length, and learn from the change in reward at each pick (Eq. 12)."""
        shown = self._q.anchored(queries)
        before = reward(queries, shown)
        for _ in range(shown.shape[1] - 1):
            actions = self._act(queries, shown)
            after = reward(queries, following := _extended(shown, actions))
            for parts in zip(
                queries, shown, actions, _REWARD_SCALE * (after - before), strict=True
            ):
                self._learn(Transition(*parts))
            shown, before = following, after

    @torch.no_grad()
    def _act(self, queries: Tensor, shown: Tensor) -> Tensor:
        """Pick the best candidate, or with probability epsilon, any of them."""
        self._q.network.eval()
        best = _candidates(self._q(queries, shown))
        anywhere = torch.multinomial(best.values.isfinite().float(), 1)
        explore = torch.rand(anywhere.shape, device=queries.device) < self.epsilon
        return best.indices.gather(1, anywhere * explore)[:, 0]

    def _learn(self, transition: Transition) -> None:
        """Take one step of Double DQN with the Huber loss, and softly update the target network."""
        self._buffer.append(transition)
        self._step += 1
        network, sample = (
            self._q.network,
            self._rng.sample(self._buffer, min(_BATCH, len(self._buffer))),
        )
        queries, shown, actions, rewards = map(torch.stack, zip(*sample, strict=True))
        with torch.no_grad():
            following = _extended(shown, actions)
            going_on = following[:, -1] < 0
            if going_on.any():
                network.eval()
                state = queries[going_on], following[going_on]
                chosen = self._q(*state).argmax(1, keepdim=True)
                rewards[going_on] += _DISCOUNT * self._target(*state).gather(1, chosen)[:, 0]
        network.train()
        loss = smooth_l1_loss(self._q(queries, shown).gather(1, actions[:, None])[:, 0], rewards)
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        self._optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(
                self._target.network.parameters(), network.parameters(), strict=True
            ):
                slow.lerp_(fast, self._tau)


class LsdRivals(RivalLearner):
    """Learns from rivals, with Q as the scores."""

    first_step = 1

    def __init__(self, q: QValues, pool: TrainingPool, updates: int) -> None:
        super().__init__(q.network, _RIVAL_RATE, _RIVAL_BETA, updates)
        self._q, self._pool = q, pool

    @property
    def _pool_size(self) -> int:
        return self._pool.rows.size

    def roll(self, queries: Tensor) -> Tensor:
        self._q.network.eval()
        shown = self._q.anchored(queries)
        for _ in range(self._pool.shots - 1):
            shown = _extended(shown, self._q(queries, shown).argmax(1))
        return shown

    def _scores(self, queries: Tensor, picks: Tensor) -> Tensor:
        self._q.network.train()
        states = prefixes(picks)[:, :-1]
        found = self._q(queries.repeat_interleave(states.shape[1]), states.flatten(0, 1))
        return found.view(*states.shape[:2], -1)


def scaled(network: LsdPolicy, pool: TrainingPool) -> QValues:
    """Scale the advantages to the keys, which may lie too close together to tell returns apart."""
    return QValues(network, pool, network.advantage_scale(pool.keys))


class LsdTraining(NetworkTraining[LsdPolicy]):
    """Trains LSD by the shared recipe."""

    def rival_learner(self, network: LsdPolicy, updates: int) -> LsdRivals:
        return LsdRivals(scaled(network, self.pool), self.pool, updates)

    def learner(self, start: LsdPolicy, *, replay: bool) -> tuple[Agent, LsdPolicy]:
        """Set up real episodes. With `replay`, nothing is learned yet, so the agent explores."""
        q, settings = scaled(copy.deepcopy(start), self.pool), self._run.settings
        if replay:
            return Agent(q, settings.budget // 4, settings.seed), q.network
        return Agent(q, PAPER_STEPS, settings.seed, _LAST_EPSILON), q.network
